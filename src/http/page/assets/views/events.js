// What the scheduler has done lately, preemptions above all.

import { h } from '../dom.js';
import { counted, words } from '../format.js';
import { list } from '../list.js';
import { applicationLink, badge, card, choice, filters, name, nodeLink, note, queueLink, search, since, userLink } from '../parts.js';

/** Of events, and of the states of applications and asks. */
export const TONES = {
  admitted: 'good', gang_placed: 'good', reserved: 'info', backfilled: 'info', preempted: 'warn',
  gang_timed_out: 'bad', run_time_exceeded: 'bad', preemption_refused: 'bad', bind_failed: 'bad',
  Running: 'good', Accepted: 'info', Gated: 'warn', Resuming: 'warn', Failing: 'bad', Failed: 'bad', Rejected: 'bad',
  running: 'good', placeholder: 'info', pending: 'warn', releasing: 'warn',
};

export const eventKind = ({ kind }) => badge(words(kind), TONES[kind]);

/** @param {number | null} keptSince */
export const forgotten = (keptSince) => keptSince != null && note(`Events before ${new Date(keptSince).toLocaleString()} are no longer kept.`);

const applicationOf = ({ application, stamp }) => applicationLink(application, stamp);

/** Preemptions in brief: who gave way, and to whom. */
export const preemptionList = (events, page) => h('ul.events', null, events.map(({ sequence, at, subject, beneficiary }) =>
  h('li', { key: sequence },
    h('span', null, applicationOf(subject), beneficiary ? [' gave way to ', applicationOf(beneficiary)] : ' was over its max', ' on ', nodeLink(subject.node)),
    since(page, at))));

export default {
  title: 'Events',
  needsShim: true,

  load: (page) => page.get('ui/events'),

  render(events, page) {
    const message = ({ message, beneficiary }) => [beneficiary && h('div', null, 'In favour of ', applicationOf(beneficiary)), message];
    const columns = [
      { title: 'Age', sort: 'age', kind: 'number', cell: ({ at }) => since(page, at) },
      { title: 'Event', sort: 'kind', cell: eventKind },
      { title: 'Application', sort: 'name', cell: ({ subject }) => [applicationOf(subject), subject.key && h('div.quiet', null, name(subject.key))] },
      { title: 'Queue', sort: 'queue', cell: ({ subject }) => queueLink(subject.queue) },
      { title: 'User', sort: 'user', cell: ({ subject }) => userLink(subject.user) },
      { title: 'Node', sort: 'node', cell: ({ subject }) => nodeLink(subject.node) },
      { title: 'Message', sort: 'message', kind: 'wide', cell: message },
    ];
    return [
      h('div.toolbar', null, search('Search by kind, name, queue or user'),
        choice([['', 'All'], ['preempted', 'Preemptions'], ['admitted', 'Admissions'], ['reserved', 'Reservations']]), filters('queue', 'node')),
      card(counted(events.total, 'event'), forgotten(events.keptSince), list(columns, events, { key: (event) => event.sequence })),
    ];
  },
};
