// Rolling updates, each with how far it has come.

import { h } from '../dom.js';
import { amounts, count, counted } from '../format.js';
import { badge, bar, card, choice, cut, details, drawer, empty, facts, name, search, since, table } from '../parts.js';

const TONES = {
  'rolling-forward': 'info', updating: 'info', 'rolled-forward': 'good', updated: 'good', aborted: '',
  failed: 'bad', error: 'bad', 'update-failed': 'bad', 'rollback-failed': 'bad',
};

const state = (text) => badge(text.replaceAll('-', ' '), TONES[text] ?? 'warn');

function tally({ instances, updated, inProgress, failed, rolledBack }) {
  const others = Object.entries({ 'under way': inProgress, failed, 'rolled back': rolledBack });
  return [`${count(updated)} of ${count(instances)} updated`,
    ...others.filter(([, number]) => number).map(([what, number]) => `${count(number)} ${what}`)].join(', ');
}

const progress = (rollout) => [
  bar(rollout.instances, { used: rollout.updated, pending: rollout.inProgress, borrowed: rollout.failed + rollout.rolledBack }, { label: tally(rollout) }),
  h('span.quiet', null, tally(rollout)),
];

const news = ({ waitingFor, message }) => (waitingFor ? `Waiting for ${waitingFor}` : message);

const layout = ({ count: instances, payload, resources, overrides }) => [
  payload && h('span.why', { title: payload }, payload),
  h('div.quiet', null, [instances != null && counted(instances, 'instance'), amounts(resources),
    overrides && counted(overrides, 'override')].filter(Boolean).join(' · ')),
];

function rolloutDetails(rollout, clock) {
  if (!rollout) return empty('This rollout has been deleted.');
  const row = ([at, { instance, what, user, message, node }]) => h('tr', null,
    h('td.number.quiet', null, since(clock, at)),
    h('td.number', null, instance),
    h('td.wide', null, state(what), h('span.quiet', null, ' by ', name(user), node && [' on ', name(node)]),
      message && h('span.why', { title: message }, message)));
  const earlier = rollout.allEvents - rollout.events.length;
  return [
    rollout.waitingFor && h('div.reason', null, h('p', null, news(rollout))),
    facts({
      State: state(rollout.state),
      Progress: progress(rollout),
      Application: name(rollout.application),
      Shim: name(rollout.shim),
      From: layout(rollout.from),
      To: layout(rollout.to),
      Metadata: rollout.metadata.length && rollout.metadata.map((pair) => h('div', null, name(pair.join('=')))),
    }),
    table(['#Age', '#Instance', 'Event'], rollout.events.map(row)),
    earlier > 0 && h('p.note', null, `And ${counted(earlier, 'earlier event')}.`),
  ];
}

export default {
  title: 'Rollouts',

  load: (page) => Promise.all([page.get('ui/rollouts', { q: page.params.q, show: page.params.show }), details(page, 'ui/rollout')]),

  render([list, chosen], page) {
    const { id, q, show } = page.params;
    const row = (rollout) => h('tr', { key: rollout.key, 'aria-current': rollout.key === id && 'true' },
      h('td', null, name(rollout.key, page.link('rollouts', { ...page.params, id: rollout.key }))),
      h('td', null, name(rollout.application)),
      h('td', null, state(rollout.state)),
      h('td', null, progress(rollout)),
      h('td.wide', null, h('span.why', { title: news(rollout) }, news(rollout))),
      h('td.quiet', null, name(rollout.user)),
      h('td.number.quiet', null, since(list, rollout.started)));
    const nothing = q || show ? 'No rollout matches.' : 'There is no rollout yet. Start one with “allot rollout start”.';
    return [
      h('div.toolbar', null, search(page, 'Search by key, application, user or state'),
        choice(page, 'show', [['', 'All'], ['active', 'Active'], ['ended', 'Ended']])),
      h('div.split', null,
        card(counted(list.total, 'rollout'), null,
          list.total ? table(['Rollout', 'Application', 'State', 'Progress', 'Message', 'User', '#Age'], list.items.map(row)) : empty(nothing),
          cut(list)),
        id && drawer(page, rolloutDetails(chosen, list))),
    ];
  },
};
