// What the scheduler has done lately, preemptions above all.

import { h } from '../dom.js';
import { counted, words } from '../format.js';
import { badge, card, choice, cut, empty, name, search, since, table } from '../parts.js';

const ROWS_SHOWN = 100;
const TONES = {
  admitted: 'good', gang_placed: 'good', reserved: 'info', backfilled: 'info', preempted: 'warn',
  gang_timed_out: 'bad', run_time_exceeded: 'bad', preemption_refused: 'bad', bind_failed: 'bad',
};

const subject = ({ application, key, queue, node }, page) =>
  (application ? name(application, page.link('applications', { id: application })) : name(key || node || queue));

/** Preemptions in brief: who gave way, and to whom. */
export const eventList = (events, page) => h('ul.events', null, events.map((event) =>
  h('li', { key: event.id, title: event.message },
    subject(event.subject, page),
    event.beneficiary
      ? [h('span.quiet', null, 'gave way to'), subject(event.beneficiary, page)]
      : h('span.quiet', null, 'was over its max'),
    h('span.quiet', null, 'on'), name(event.subject.node, page.link('nodes', { id: event.subject.node })),
    since(page, event.at))));

export default {
  title: 'Events',
  needsShim: true,

  load: (page) => page.get('ui/events', { q: page.params.q, show: page.params.show, limit: ROWS_SHOWN }),

  render(events, page) {
    const row = (event) => h('tr', { key: event.id },
      h('td.number.quiet', null, since(page, event.at)),
      h('td', null, badge(words(event.kind), TONES[event.kind])),
      h('td', null, subject(event.subject, page)),
      h('td.quiet', null, name(event.subject.key)),
      h('td.quiet', null, name(event.subject.node)),
      h('td', null, event.beneficiary && subject(event.beneficiary, page)),
      h('td.wide', null, h('span.why', { title: event.message }, event.message)));
    return [
      h('div.toolbar', null, search(page, 'Search events'),
        choice(page, 'show', [['', 'All'], ['preempted', 'Preemptions'], ['admitted', 'Admissions'], ['reserved', 'Reservations']])),
      card(counted(events.total, 'event'), null,
        events.total ? table(['#Age', 'Event', 'Subject', 'Ask', 'Node', 'In favour of', 'Message'], events.items.map(row)) : empty('No event matches.'),
        cut(events)),
    ];
  },
};
