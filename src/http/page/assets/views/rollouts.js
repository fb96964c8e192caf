// Rolling updates, each with its plan, its failures and how far it has come.

import { link, linkTo, queryOf } from '../address.js';
import { orNothing } from '../client.js';
import { h } from '../dom.js';
import { amounts, count, counted, duration, words } from '../format.js';
import { list } from '../list.js';
import { badge, bar, card, chips, choice, empty, facts, legend, moment, name, search, section, since } from '../parts.js';

const TONES = {
  'rolling-forward': 'info', updating: 'info', 'rolled-forward': 'good', updated: 'good', aborted: '',
  failed: 'bad', error: 'bad', 'update-failed': 'bad', 'rollback-failed': 'bad',
};

const state = (text) => badge(words(text), TONES[text] ?? 'warn');

/** A rollout may be of another shim than the chosen one. */
const within = ({ shim, partition }, view, params) => `?${queryOf({ shim, partition })}${link(view, params)}`;
const applicationOf = (rollout) => name(rollout.application, within(rollout, 'applications', { id: rollout.application }));
const shimOf = (rollout) => name(rollout.shim, within(rollout, 'overview'));
const userOf = (user) => name(user, link('rollouts', { q: user }));

function progress({ instances, updated, inProgress, failed, rolledBack }) {
  const others = Object.entries({ 'under way': inProgress, failed, 'rolled back': rolledBack }).filter(([, number]) => number);
  const label = [`${count(updated)} of ${count(instances)} changes made`, ...others.map(([what, number]) => `${count(number)} ${what}`)].join(', ');
  return h('div.progress', null, bar(instances, { used: updated, pending: inProgress, failed, borrowed: rolledBack }, { label }), h('span.quiet', null, label));
}

const news = ({ waitingFor, message }) => (waitingFor ? `Waiting for ${waitingFor}` : message);

function settings(it) {
  const time = (milliseconds) => duration(milliseconds / 1000);
  const order = [
    it.inBatches ? `Batches of ${it.sizes.join(', ') || 1}` : `A window of ${it.sizes[0] ?? 1}`,
    it.pauseAfterBatch && 'a pause after each', it.highestFirst && 'the highest first',
  ];
  return {
    Pace: order.filter(Boolean).join('; '),
    Floor: it.minHealthy ? `${count(it.minHealthy)} healthy` : 'None',
    'Healthy for': time(it.healthyFor),
    Deadline: time(it.deadline),
    Tolerates: `${counted(it.maxFailed, 'failed instance')}, after ${counted(it.retries, 'restart')} each`,
    'On failure': it.noRollback ? 'It stays' : 'It rolls back',
    'Pulse interval': it.pulseInterval > 0 && time(it.pulseInterval),
    'Keeps a place': time(it.keepPlace),
  };
}

function specs(rollout) {
  const spec = ({ payload, resources, side }) => [
    payload && h('pre', { tabindex: 0 }, payload), amounts(resources),
    !payload && !amounts(resources) && h('span.quiet', null, side === 'To' ? 'unchanged' : 'none'),
  ];
  return list([
    { title: 'Side', sort: 'side', cell: ({ side }) => side },
    { title: 'Instances', sort: 'instances', cell: ({ instances }) => name(instances) },
    { title: 'Spec', kind: 'wide', cell: spec },
  ], rollout.specs, { prefix: 'specs.' });
}

const steps = (rollout, which, page) => list([
  { title: 'Age', sort: 'age', kind: 'number', cell: ({ at }) => since(page, at) },
  { title: 'Instance', sort: 'instance', kind: 'number', cell: ({ instance }) => instance },
  {
    title: 'Event', sort: 'what', kind: 'wide',
    cell: ({ what, user, node, message }) => [state(what), h('span.quiet', null, ' by ', name(user), node && [' on ', name(node, within(rollout, 'nodes', { id: node }))]), h('div', null, message)],
  },
], rollout[which], { prefix: `${which}.`, key: (step) => step.sequence });

export default {
  title: 'Rollouts',

  load: (page) => page.get('ui/rollouts'),

  render(rows, page) {
    const columns = [
      { title: 'Rollout', sort: 'name', cell: ({ key }) => name(key, linkTo('rollouts', key)) },
      { title: 'State', sort: 'state', cell: (it) => state(it.state) },
      { title: 'Application', sort: 'application', cell: applicationOf },
      { title: 'Shim', sort: 'shim', cell: shimOf },
      { title: 'Progress', sort: '-progress', cell: progress },
      { title: 'Message', kind: 'wide', cell: news },
      { title: 'User', sort: 'user', cell: ({ user }) => userOf(user) },
      { title: 'Age', sort: 'age', kind: 'number', cell: ({ started }) => since(page, started) },
    ];
    const none = page.params.show ? 'There are none.' : 'There is no rollout yet. Start one with “allot rollout start”.';
    return [
      h('div.toolbar', null, search('Search by key, application, shim or state'), choice([['', 'All'], ['active', 'Active'], ['ended', 'Ended']])),
      card(counted(rows.total, 'rollout'), legend({ used: 'updated', pending: 'under way', failed: 'failed', borrowed: 'rolled back' }),
        list(columns, rows, { key: (it) => it.key, isOpen: (it) => it.key === page.params.id, none })),
    ];
  },

  loadDetails: (page) => page.get('ui/rollout').catch(orNothing),

  renderDetails(rollout, page) {
    if (!rollout) return empty('Not found. No rollout with this key is in the store.');
    const [before, after] = rollout.counts;
    return [
      news(rollout) && h('div.reason', null, h('p', null, news(rollout))),
      (rollout.failures.total > 0 || page.params['failures.q']) && section('Failed instances', steps(rollout, 'failures', page)),
      facts({
        State: state(rollout.state),
        Progress: progress(rollout),
        Instances: before != null && (before === after ? count(before) : `${count(before)}, to be ${count(after)}`),
        Only: rollout.only && `${rollout.only}; no other instance is changed`,
        Application: applicationOf(rollout),
        Shim: shimOf(rollout),
        Started: [moment(page, rollout.started), ' by ', userOf(rollout.user)],
        Metadata: chips(Object.entries(rollout.metadata).map((pair) => badge(name(pair.join('='))))),
      }),
      section('Plan', specs(rollout), rollout.settings && facts(settings(rollout.settings))),
      section('History', steps(rollout, 'history', page)),
    ];
  },
};
