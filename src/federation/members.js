// The router's members, with their loads, weights and room.

import { link } from '../address.js';
import { h } from '../dom.js';
import { age, amount, count, counted, resourcesOf } from '../format.js';
import { list, pageOf } from '../list.js';
import { badge, card, legend, meter, meters, name, search, since } from '../parts.js';

const TONES = { up: 'good', drained: 'info', slow: 'warn', stale: 'warn', down: 'bad' };

/** In JSON, 64-bit numbers are text. */
const supplies = (member) => resourcesOf(member.capacity).map((resource) => {
  const [of, free, pending] = [member.capacity, member.free, member.backlog].map((amounts) => Number(amounts[resource] ?? 0));
  return { resource, of, taken: of - free, pending };
}).filter(({ of }) => of > 0);

const fullness = (member) => Math.max(0, ...supplies(member).map(({ taken, of }) => taken / of));

function load(member, page) {
  const bars = meters(supplies(member).map(({ resource, of, taken, pending }) => {
    const text = (value) => amount(resource, value, of);
    const label = `${text(taken)} taken of ${text(of)}, ${text(pending)} waiting`;
    return meter(resource, { taken, of, segments: { used: taken, pending }, label });
  }));
  if (!member.trouble) return bars;
  return member.polled > 0 && h('div.old', null, badge(`old figures, polled ${age(page.now - member.polled)} ago`, 'warn'), bars);
}

/** One that is drained may be down as well. */
const reasons = ({ reason, trouble }) => [...new Set([reason, trouble])].filter(Boolean).join('; ');

export default {
  title: 'Members',

  load: (page) => page.get('ui/members', {}),

  render({ report, troubles }, page) {
    const members = report.members.map((member, index) => ({ ...member, trouble: troubles[index], polled: member.polledAt / 1e6 }));
    const state = (member) => [badge(member.state, TONES[member.state]), reasons(member) && h('div.quiet', null, name(reasons(member)))];
    const waiting = ({ trouble, pending }) => (trouble ? '–' : h(pending ? 'span.wants' : 'span', null, count(pending)));
    const columns = [
      { title: 'Member', sort: 'name', value: (it) => it.name, cell: (it) => name(it.name, link('members', { q: it.name })) },
      { title: 'State', sort: 'state', value: (it) => `${it.state} ${reasons(it)}`, cell: state },
      { title: 'Waiting apps', sort: '-pending', kind: 'number', value: (it) => (it.trouble ? null : it.pending), cell: waiting },
      { title: 'Weight', sort: '-weight', kind: 'number', value: (it) => it.weight, cell: (it) => it.weight.toFixed(2) },
      { title: 'Load', sort: '-load', kind: 'wide', value: fullness, cell: (it) => load(it, page) },
      { title: 'Polled', sort: 'age', kind: 'number', value: (it) => page.now - it.polled, cell: (it) => (it.polled > 0 ? since(page, it.polled) : 'never') },
    ];
    return [
      h('div.toolbar', null, search('Search by name, state or reason')),
      card(`${counted(members.length, 'member')}, routed by ${report.policy}`, legend({ used: 'taken', pending: 'waiting' }),
        list(columns, pageOf(columns, members), { key: (it) => it.name })),
    ];
  },
};
