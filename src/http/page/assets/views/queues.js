// The queue tree, with use against guarantee and max, and the budgets of the gates.

import { h } from '../dom.js';
import { amount, count, counted, resourceName, resourcesOf } from '../format.js';
import { badge, bar, card, cut, empty, legend, name, search, select, table } from '../parts.js';

const COLUMNS = 3;
const QUEUES_SHOWN = 300;
const GATES_SHOWN = 24;

const folded = new Set();
const parentOf = (path) => path.slice(0, Math.max(0, path.lastIndexOf('.')));

/** The bar's width is the tightest max from the queue up. */
function use(queue, resource, byPath, capacity) {
  let limit = capacity[resource] ?? 0;
  for (let at = queue; at; at = byPath.get(parentOf(at.path))) limit = Math.min(limit, at.max[resource] ?? limit);
  const { allocated, guaranteed, pending, max } = queue;
  const [has, promised, wants] = [allocated, guaranteed, pending].map((amounts) => amounts[resource] ?? 0);
  if (!has && !promised && !wants && !(resource in max)) return h('td.use.quiet', null, '–');
  const text = (value) => amount(resource, value);
  const label = [`${text(has)} allocated`, promised && `${text(promised)} guaranteed`, `at most ${text(limit)}`, wants && `${text(wants)} pending`];
  const used = promised ? Math.min(has, promised) : has;
  return h('td.use', null,
    h('div.figures', null,
      h('span', null, text(has), resource in max && h('span.quiet', null, ` / ${text(max[resource])}`)),
      wants > 0 && h('span.wants', null, `+${text(wants)}`)),
    bar(Math.max(limit, has), { used, borrowed: has - used, pending: wants }, { mark: promised, label: label.filter(Boolean).join(', ') }));
}

/** A queue whose parent is not in the list stands at the top, under its full path. */
export function queueTree(queues, resources, page) {
  const byPath = new Map(queues.map((queue) => [queue.path, queue]));
  const children = new Map();
  for (const queue of queues) {
    const parent = byPath.has(parentOf(queue.path)) ? parentOf(queue.path) : '';
    if (!children.has(parent)) children.set(parent, []);
    children.get(parent).push(queue);
  }
  const rows = (parent, depth) => (children.get(parent) ?? []).flatMap((queue) => {
    const { path } = queue;
    const open = !folded.has(path);
    const toggle = () => {
      if (open) folded.add(path);
      else folded.delete(path);
      page.redraw();
    };
    const row = h('tr', { key: path },
      h('td', null, h('div.branch', { style: `padding-left:${Math.min(depth, 12) * 16}px` },
        children.has(path) ? h('button.fold', { 'aria-expanded': String(open), 'aria-label': path, onclick: toggle }) : h('span.fold'),
        name(parent ? path.slice(parent.length + 1) : path, page.link('applications', { queue: path })),
        queue.draining && badge('draining', 'warn'))),
      resources.map((resource) => use(queue, resource, byPath, page.partition.capacity)),
      h('td.number', null, count(queue.applications)),
      h(queue.waiting ? 'td.number.wants' : 'td.number.quiet', { title: `${count(queue.gated)} at the gate` }, count(queue.waiting)));
    return [row, ...(open ? rows(path, depth + 1) : [])];
  });
  return table(['Queue', ...resources.map(resourceName), '#Apps', '#Waiting'], rows('', 0));
}

export const queueLegend = () =>
  legend({ used: 'allocated', borrowed: 'beyond the guarantee', pending: 'pending', mark: 'guarantee' });

export function gate(queue, resources) {
  const budgets = resources.flatMap((resource) => queue?.gate.filter((budget) => budget.resource === resource) ?? []);
  if (budgets.length === 0) return empty('The gate limits none of these resources.');
  const row = ({ resource, factor, limit, allocated, promised }) => {
    const text = (value) => amount(resource, value);
    const label = `${text(allocated)} allocated and ${text(promised)} promised, of ${text(limit)}`;
    return h('div.budget', { key: resource },
      h('div.figures', null,
        h('span', null, name(resourceName(resource)), h('span.quiet', null, ` × ${factor}`)),
        h('span', null, text(Math.max(0, limit - allocated - promised)), h('span.quiet', null, ` left of ${text(limit)}`))),
      bar(Math.max(limit, allocated + promised), { used: allocated, promised }, { mark: factor === '1' ? 0 : limit / factor, label }));
  };
  const mark = budgets.some(({ factor }) => factor !== '1') && { mark: queue.path === 'root' ? 'capacity' : 'max' };
  return [
    budgets.map(row),
    h('div.figures', null,
      legend({ used: 'allocated', promised: 'promised', ...mark }),
      queue.gated > 0 && badge(`${counted(queue.gated, 'application')} gated`, 'warn')),
  ];
}

export default {
  title: 'Queues',
  needsShim: true,

  load: (page) => page.get('ui/queues', { q: page.params.q, limit: QUEUES_SHOWN }),

  render(queues, page) {
    const known = resourcesOf(page.partition.capacity, ...queues.items.flatMap((queue) => [queue.pending, queue.max]));
    const { resource = '' } = page.params;
    const resources = resource ? [resource] : known.slice(0, COLUMNS);
    const options = [['', 'Main resources'], ...known.map((it) => [it, resourceName(it)])];
    const gated = queues.items.filter((queue) => queue.gate.some((budget) => resources.includes(budget.resource)));
    return [
      h('div.toolbar', null, search(page, 'Search queues'), select('Resource', options, resource, (it) => page.set({ resource: it }))),
      card(counted(queues.total, 'queue'), queueLegend(),
        queues.total ? queueTree(queues.items, resources, page) : empty('No queue matches.'), cut(queues)),
      h('div.cards', null, gated.slice(0, GATES_SHOWN).map((queue) => card(`Gate of ${queue.path}`, null, gate(queue, resources)))),
    ];
  },
};
