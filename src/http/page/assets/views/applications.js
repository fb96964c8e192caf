// Applications, each with why it waits, and one application's history from its submission on.

import { h } from '../dom.js';
import { amounts, count, counted, resourceName, words } from '../format.js';
import { list } from '../list.js';
import { applicationLink, badge, card, chips, choice, empty, facts, filters, moment, name, nodeLink, note, queueLink, search, section, since, userLink } from '../parts.js';
import { TONES, eventKind, forgotten } from './events.js';

const state = (application) => badge(application.state, TONES[application.state]);

const selectorOf = ({ selector }) => selector && h('div.quiet', null, 'Selects ', name(selector));

const devicesOf = ({ devices }) => devices.length > 0 && h('div.quiet', null, devices.length > 1 ? 'Devices ' : 'Device ', name(devices.join(', ')));

export const waitsFor = (expected) => chips(expected.waitsFor.map((id) => applicationLink(id)));

const whyOrEnd = (application) => [application.message, selectorOf(application)];

export const applicationColumns = (page) => ({
  name: { title: 'Application', sort: 'name', cell: ({ id, stamp }) => applicationLink(id, stamp) },
  state: { title: 'State', sort: 'state', cell: state },
  queue: { title: 'Queue', sort: 'queue', cell: ({ queue }) => queueLink(queue) },
  user: { title: 'User', sort: 'user', cell: ({ user }) => userLink(user) },
  running: { title: 'Running', sort: '-running', kind: 'number', cell: (it) => h('span', { title: amounts(it.allocated) }, count(it.allocations)) },
  pending: { title: 'Pending', sort: '-pending', kind: 'number', cell: (it) => h(it.pendingAsks ? 'span.wants' : 'span', { title: amounts(it.pending) }, count(it.pendingAsks)) },
  why: { title: 'Why it waits or ended', sort: 'message', kind: 'wide', cell: whyOrEnd },
  age: { title: 'Age', sort: 'age', kind: 'number', cell: ({ submitted }) => since(page, submitted) },
});

/** The asks of an application or a node. @param {import('../list.js').Column} where */
export const askList = (asks, where, page, none) => list([
  { title: 'Ask', sort: 'name', cell: ({ key }) => name(key) },
  { title: 'State', sort: 'state', cell: (ask) => badge(ask.state, TONES[ask.state]) },
  where,
  { title: 'Size', sort: '-size', kind: 'wide', cell: (ask) => [amounts(ask.resources), devicesOf(ask), selectorOf(ask)] },
  { title: 'For', sort: 'age', kind: 'number', cell: (ask) => since(page, ask.since) },
], asks, { prefix: 'asks.', key: (ask) => `${ask.application} ${ask.key}`, none });

function explanation(why) {
  const { reason, summary, position, nodes, moreNodesWouldHelp } = why;
  const ruledOut = ({ misfit, resource, count: number }) =>
    h('li', null, h('b', null, count(number)), ` ${words(misfit)}`, resource && [': ', name(resourceName(resource))]);
  return h('div.reason', null,
    h('h3', null, words(reason)), h('p', null, summary), selectorOf(why),
    nodes.length > 0 && h('ul', { 'aria-label': 'Nodes that do not fit' }, nodes.map(ruledOut)),
    h('p.quiet', null, position && `Place ${count(position[0])} of ${count(position[1])} in its queue. `,
      moreNodesWouldHelp ? 'More nodes would help.' : 'More nodes would not help.'));
}

function historyList({ history, lacksStates, keptSince }, page) {
  const { id } = page.params;
  const other = (text, { application, stamp }) => application && application !== id && h('div', null, text, applicationLink(application, stamp));
  const what = ({ subject, beneficiary, message }) => [
    (subject.key || subject.node) && h('div', null, name(subject.key), subject.node && [' on ', nodeLink(subject.node)]),
    other('The victim: ', subject), beneficiary && other('In favour of ', beneficiary), h('div.quiet', null, message),
  ];
  return section('History',
    list([
      { title: 'Age', sort: 'age', kind: 'number', cell: ({ at }) => since(page, at) },
      { title: 'Event', sort: 'kind', cell: eventKind },
      { title: 'Details', sort: 'message', kind: 'wide', cell: what },
    ], history, { prefix: 'history.', key: ({ sequence, kind }) => `${sequence} ${kind}` }),
    lacksStates && note('Its earlier changes of state are no longer kept.'), forgotten(keptSince));
}

/** Its events outlast the scheduler's own record of it. */
function unknown({ history }, page) {
  const subjects = history.items.flatMap((event) => [event.subject, event.beneficiary]);
  const known = subjects.find((subject) => subject?.application === page.params.id);
  if (!known) return empty('Not found. Either there never was such an application, or it is not among the latest that ended.');
  return [note('It has ended, and only its events are still kept.'), facts({ Queue: queueLink(known.queue), User: userLink(known.user) })];
}

const summary = (application, expected, page) => facts({
  'Expected start': expected?.summary,
  'Waits for': expected && waitsFor(expected),
  State: state(application),
  Reason: application.ended != null && application.message,
  Queue: queueLink(application.queue),
  User: userLink(application.user),
  Minimum: amounts(application.minimum),
  Allocated: amounts(application.allocated),
  Pending: amounts(application.pending),
  Submitted: moment(page, application.submitted),
  Started: moment(page, application.started),
  Ended: moment(page, application.ended),
});

export default {
  title: 'Applications',
  needsShim: true,

  load: (page) => page.get('ui/applications'),

  render(rows, page) {
    const { id, stamp } = page.params;
    const isOpen = (it) => it.id === id && (!stamp || it.stamp === stamp);
    return [
      h('div.toolbar', null, search('Search by name, queue, user or reason'),
        choice([['', 'All'], ['waiting', 'Waiting'], ['gated', 'Gated'], ['running', 'Running'], ['ended', 'Ended']]), filters('queue', 'user')),
      card(counted(rows.total, 'application'), h('span.note', null, 'Of those that ended, only the latest are kept.'),
        list(Object.values(applicationColumns(page)), rows, { key: (it) => `${it.id} ${it.stamp}`, isOpen })),
    ];
  },

  loadDetails: (page) => page.get('ui/application'),

  renderDetails(details, page) {
    const { application, why, asks, history, namesakes } = details;
    const { params } = page;
    const { name, state, user, age } = applicationColumns(page);
    const node = { title: 'Node', sort: 'node', cell: (ask) => nodeLink(ask.node) };
    return [
      why && explanation(why),
      application ? summary(application, why?.expected, page) : unknown(details, page),
      (history.total > 0 || params['history.q']) && historyList(details, page),
      application && application.ended == null && section('Asks', askList(asks, node, page, 'It has none.')),
      (namesakes.total > 0 || params['namesakes.q']) && section('Others with this id', list([name, state, user, age], namesakes, { prefix: 'namesakes.' })),
    ];
  },
};
