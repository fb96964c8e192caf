// The queues with their use against guarantee and max, and one queue's share and use over time.

import { address, change, link } from '../address.js';
import { chart } from '../chart.js';
import { h } from '../dom.js';
import { GPU_PART, amount, amounts, count, counted, percent, resourceName, resourcesOf } from '../format.js';
import { list } from '../list.js';
import { badge, bar, card, chips, choice, empty, facts, legend, meter, meters, name, note, queueLink, resourceMenu, search, section } from '../parts.js';

/** In the order of the server's levels. */
const LINES = [['allocated', 'used'], ['share', 'promised'], ['guaranteed', 'mark'], ['pending', 'pending']];

/** A bar is as wide as the tightest max from the queue up. What the queue has nothing to do with is left out. */
function use(queue, only) {
  const { allocated, guaranteed, pending, max, limit } = queue;
  const lists = [allocated, guaranteed, pending, max];
  const resources = only ? [only] : resourcesOf(...lists).filter((it) => lists.some((amounts) => amounts[it] > 0));
  return meters(resources.map((resource) => {
    const [taken, mark, wants, of] = [allocated, guaranteed, pending, limit].map((amounts) => amounts[resource] ?? 0);
    const text = (value) => amount(resource, value, of);
    const label = [`${text(taken)} allocated`, mark && `${text(mark)} guaranteed`, `at most ${text(of)}`, wants && `${text(wants)} pending`];
    const used = mark ? Math.min(taken, mark) : taken;
    return meter(resource, { taken, of, mark, segments: { used, borrowed: taken - used, pending: wants }, label: label.filter(Boolean).join(', ') });
  }));
}

function branch({ path, leaf }) {
  const folded = address().params.folded?.split(' ') ?? [];
  const isOpen = !folded.includes(path);
  const toggle = () => change({ folded: (isOpen ? [...folded, path] : folded.filter((it) => it !== path)).join(' ') });
  const steps = path.split('.');
  return h('div.branch', { style: `padding-left:${Math.min(steps.length - 1, 8) * 16}px` },
    leaf ? h('span.fold') : h('button.fold', { 'aria-expanded': String(isOpen), 'aria-label': path, onclick: toggle }),
    queueLink(path, steps.at(-1)));
}

/** @param {(queue: any) => any} title @param {string} [resource] The only one to show. */
export const queueColumns = (title, resource) => [
  { title: 'Queue', sort: 'name', cell: (queue) => [title(queue), queue.draining && badge('draining', 'warn')] },
  { title: 'Of cluster', sort: '-used', kind: 'number', cell: ({ used }) => percent(used, 1) },
  { title: 'Use', kind: 'wide', cell: (queue) => use(queue, resource) },
  { title: 'Apps', sort: '-applications', kind: 'number', cell: (queue) => count(queue.applications) },
  { title: 'Waiting', sort: '-waiting', kind: 'number', cell: ({ waiting }) => h(waiting ? 'span.wants' : 'span', null, count(waiting)) },
];

export const byPath = ({ path }) => queueLink(path);

export const queueLegend = () =>
  legend({ used: 'allocated', borrowed: 'beyond the guarantee', pending: 'pending', mark: 'guarantee' });

function inWholeGpus(budget) {
  if (!GPU_PART.test(budget.resource)) return budget;
  const [limit, allocated, promised] = [budget.limit, budget.allocated, budget.promised].map((it) => it / 1000);
  return { ...budget, resource: budget.resource.replace(GPU_PART, ''), limit, allocated, promised };
}

export function gate(queue) {
  const budgets = Object.setPrototypeOf(Object.fromEntries(queue.gate.map(inWholeGpus).map((budget) => [budget.resource, budget])), null);
  if (queue.gate.length === 0) return empty('The gate limits no resource.');
  const row = ({ resource, factor, limit, allocated, promised }) => {
    const text = (value) => amount(resource, value, limit);
    const label = `${text(allocated)} allocated and ${text(promised)} promised, of ${text(limit)}`;
    return h('div.meter', { key: resource },
      h('div.figures', null,
        h('span', null, name(resourceName(resource)), h('span.quiet', null, ` × ${factor}`)),
        h('span', null, text(Math.max(0, limit - allocated - promised)), h('span.quiet', null, ` left of ${text(limit)}`))),
      bar(Math.max(limit, allocated + promised), { used: allocated, promised }, { mark: factor === '1' ? 0 : limit / factor, label }));
  };
  const mark = queue.gate.some(({ factor }) => factor !== '1') && { mark: queue.path === 'root' ? 'capacity' : 'max' };
  return [
    resourcesOf(budgets).map((resource) => row(budgets[resource])),
    h('div.figures', null,
      legend({ used: 'allocated', promised: 'promised', ...mark }),
      queue.gated > 0 && h('a', { href: link('applications', { show: 'gated', queue: queue.path }) }, badge(`${counted(queue.gated, 'application')} gated`, 'warn'))),
  ];
}

function charts({ history, now }) {
  return resourcesOf(history).map((resource) => {
    const steps = [...history[resource], [now + 1, history[resource].at(-1)[1]]];
    const lines = LINES.map(([label, kind], index) => {
      // The server keeps seven digits.
      const values = steps.map(([, levels]) => Number(levels[index].toPrecision(7)));
      return { label, kind, values, summary: amount(resource, values.at(-1)) };
    });
    const times = steps.map(([at]) => at / 1000);
    return chart(name(resourceName(resource)), { resource, times, isClock: true, lines: lines.filter((line, index) => index === 0 || line.values.some(Boolean)) });
  });
}

export default {
  title: 'Queues',
  needsShim: true,

  load: (page) => page.get('ui/queues'),

  render(queues, page) {
    const { resource, id } = page.params;
    // A page that starts within the tree would not show whose children its first rows are.
    const title = (queue) => (queues.isTree && queues.items.some((it) => queue.path === 'root' || it.path === queue.path.replace(/\.[^.]*$/, '')) ? branch(queue) : byPath(queue));
    return [
      h('div.toolbar', null, search('Search queues'), choice([['', 'All'], ['leaves', 'Leaves']]),
        resourceMenu('All resources', resourcesOf(page.partition.capacity, queues.root.pending))),
      card(queues.total < queues.all ? `${count(queues.total)} of ${counted(queues.all, 'queue')}` : counted(queues.all, 'queue'), queueLegend(),
        list(queueColumns(title, resource), queues, { key: (queue) => queue.path, isOpen: (queue) => queue.path === id })),
    ];
  },

  loadDetails: (page) => page.get('ui/queue'),

  renderDetails(details, page) {
    const { queue, share, hasShares, history } = details;
    const related = (view) => h('a', { href: link(view, { queue: page.params.id.toLowerCase() }) }, `Its ${view}`);
    return [
      queue ? [
        use(queue), queueLegend(),
        facts({
          State: queue.draining && badge('draining', 'warn'),
          Guaranteed: amounts(queue.guaranteed),
          Max: amounts(queue.max),
          Share: share && amounts(share),
          Applications: `${count(queue.applications)}, of which ${count(queue.waiting)} waiting`,
        }),
      ] : empty('Not found. No queue has this path now.'),
      chips([related('applications'), related('events')]),
      Object.keys(history).length > 0 && section('Share and use over time', charts(details),
        note('Sampled every 5 to 60 s for a day, or since the server started. Older steps are means, so they hide short peaks.'),
        !hasShares && note('With this many queues and resources, shares are not recorded.')),
      queue?.gate.length > 0 && section('Overcommit gate', gate(queue)),
    ];
  },
};
