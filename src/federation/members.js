// The router's members, with their loads, weights and room.

import { h } from '../dom.js';
import { amount, count, counted, resourceName, resourcesOf } from '../format.js';
import { badge, bar, card, legend, name, since, table } from '../parts.js';

const COLUMNS = 3;
const TONES = { up: 'good', drained: 'info', slow: 'warn', stale: 'warn', down: 'bad' };

function use(member, resource) {
  // In JSON, 64-bit numbers are text.
  const [capacity, free, backlog] = [member.capacity, member.free, member.backlog].map((amounts) => Number(amounts[resource] ?? 0));
  if (capacity === 0) return h('td.use');
  const text = (value) => amount(resource, value);
  const used = capacity - free;
  return h('td.use', null,
    h('div.figures', null,
      h('span', null, text(used), h('span.quiet', null, ` / ${text(capacity)}`)),
      backlog > 0 && h('span.wants', null, `+${text(backlog)}`)),
    bar(capacity, { used, pending: backlog }, { label: `${text(used)} taken of ${text(capacity)}, ${text(backlog)} waiting` }));
}

export default {
  title: 'Members',

  load: (page) => page.get('v1/weights'),

  render({ members, policy }, page) {
    const resources = resourcesOf(...members.map((member) => member.capacity)).slice(0, COLUMNS);
    const row = (member) => h('tr', { key: member.name },
      h('td', null, name(member.name)),
      h('td', null, badge(member.state, TONES[member.state])),
      h(member.pending ? 'td.number.wants' : 'td.number.quiet', null, count(member.pending)),
      h('td.number', null, member.weight.toFixed(2)),
      resources.map((resource) => use(member, resource)),
      h('td.number.quiet', null, member.polledAt > 0 ? since(page, member.polledAt / 1e6) : 'never'));
    const out = members.filter((member) => member.reason);
    const why = (member) => h('tr', { key: member.name }, h('td', null, name(member.name)), h('td', { style: 'white-space:normal' }, member.reason));
    return [
      card(`${counted(members.length, 'member')}, routed by ${policy}`, legend({ used: 'taken', pending: 'waiting' }),
        table(['Member', 'State', '#Waiting apps', '#Weight', ...resources.map(resourceName), '#Polled'], members.map(row))),
      out.length > 0 && card('Getting no new work', null, table(['Member', 'Reason'], out.map(why))),
    ];
  },
};
