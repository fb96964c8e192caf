// Applications, each with why it waits.

import { h } from '../dom.js';
import { amounts, count, counted, resourceName, words } from '../format.js';
import { badge, card, choice, cut, details, drawer, empty, facts, name, search, since, table } from '../parts.js';

const ROWS_SHOWN = 100;
const TONES = { Running: 'good', Accepted: 'info', Resuming: 'warn', Failing: 'bad', Failed: 'bad', Rejected: 'bad' };

const state = (application) => (application.gated ? badge('Gated', 'warn') : badge(application.state, TONES[application.state]));

export const why = ({ message }) => h('span.why', { title: message }, message);

function explanation({ reason, summary, position, nodes, moreNodesWouldHelp }) {
  if (reason === 'not_waiting') return null;
  const ruledOut = ({ misfit, resource, count: number }) =>
    h('li', null, h('b', null, count(number)), ` ${words(misfit)}`, resource && [': ', name(resourceName(resource))]);
  return h('div.reason', null,
    h('h3', null, words(reason)), h('p', null, summary),
    nodes.length > 0 && h('ul', { 'aria-label': 'Nodes that do not fit' }, nodes.map(ruledOut)),
    h('p.quiet', null, position && `Place ${count(position[0])} of ${count(position[1])} in its queue. `,
      moreNodesWouldHelp ? 'More nodes would help.' : 'More nodes would not help.'));
}

function applicationDetails(application, page) {
  if (!application) return empty('This application has ended.');
  const { asks, history, queue } = application;
  const others = application.pendingAsks + application.allocations - asks.length;
  const row = (ask) => h('tr', { key: ask.key },
    h('td', null, name(ask.key), ask.placeholder && badge('placeholder'), ask.releasing && badge('releasing', 'warn')),
    h('td', null, ask.node ? name(ask.node, page.link('nodes', { id: ask.node })) : badge('pending', 'warn')),
    h('td.quiet', null, amounts(ask.resources)));
  return [
    explanation(application.why),
    facts({
      State: state(application),
      Queue: name(queue, page.link('queues', { q: queue })),
      User: name(application.user),
      Minimum: amounts(application.minimum),
      Allocated: amounts(application.allocated),
      Pending: amounts(application.pending),
      History: history.map(([at, entered]) => h('div', null, entered, h('span.quiet', null, ' ', since(page, at), ' ago'))),
    }),
    asks.length > 0 && table(['Ask', 'Node', 'Size'], asks.map(row)),
    others > 0 && h('p.note', null, `And ${count(others)} more.`),
  ];
}

export default {
  title: 'Applications',
  needsShim: true,

  load(page) {
    const { q, show, queue } = page.params;
    return Promise.all([page.get('ui/applications', { q, show, queue, limit: ROWS_SHOWN }), details(page, 'ui/application')]);
  },

  render([list, chosen], page) {
    const { show, queue, id } = page.params;
    const row = (application) => h('tr', { key: application.id, 'aria-current': application.id === id && 'true' },
      h('td', null, name(application.id, show !== 'finished' && page.link('applications', { ...page.params, id: application.id }))),
      h('td', null, state(application)),
      h('td', null, name(application.queue)),
      h('td.quiet', null, name(application.user)),
      h('td.number', { title: amounts(application.allocated) }, count(application.allocations)),
      h(application.pendingAsks ? 'td.number.wants' : 'td.number.quiet', { title: amounts(application.pending) }, count(application.pendingAsks)),
      h('td.wide', null, why(application)),
      h('td.number.quiet', null, since(page, application.submitted)));
    const headings = ['Application', 'State', 'Queue', 'User', '#Running', '#Pending', show === 'finished' ? 'Message' : 'Why it waits', '#Age'];
    return [
      h('div.toolbar', null, search(page, 'Search by name, queue, user or reason'),
        choice(page, 'show', [['', 'Live'], ['waiting', 'Waiting'], ['running', 'Running'], ['finished', 'Finished']]),
        queue && h('button', { title: 'Show all queues', onclick: () => page.set({ queue: '' }) }, name(queue), ' ×')),
      h('div.split', null,
        card(counted(list.total, 'application'), null,
          list.total ? table(headings, list.items.map(row)) : empty('No application matches.'), cut(list)),
        id && drawer(page, applicationDetails(chosen, page))),
    ];
  },
};
