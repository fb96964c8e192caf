// The heat map of all nodes, and what runs on one of them.

import { h } from '../dom.js';
import { amount, amounts, count, counted, resourceName, resourcesOf } from '../format.js';
import { heatMap } from '../heatmap.js';
import { badge, bar, card, details, drawer, empty, facts, legend, name, search, select, table } from '../parts.js';

function nodeDetails(node, page) {
  if (!node) return empty('This node has gone.');
  const use = (resource) => {
    const [capacity, used, borrowed, promised] = [node.capacity, node.allocated, node.foreign, node.held].map((it) => it[resource] ?? 0);
    const label = `${amount(resource, used + borrowed)} of ${amount(resource, capacity)}`;
    return h('div.budget', null, h('div.figures', null, h('span', null, name(resourceName(resource))), h('span', null, label)),
      bar(capacity, { used, borrowed, promised }, { label }));
  };
  const application = (id) => name(id, page.link('applications', { id }));
  const chips = (texts) => texts.length && h('div.chips', null, texts.map((text) => badge(name(text))));
  const row = (ask) => h('tr', { key: ask.key },
    h('td', null, name(ask.key)), h('td', null, ask.application ? application(ask.application) : badge('foreign')),
    h('td.quiet', null, amounts(ask.resources)));
  return [
    resourcesOf(node.capacity).map(use),
    legend({ used: 'allocated', borrowed: 'foreign', promised: 'held' }),
    facts({
      State: node.schedulable ? badge('schedulable', 'good') : badge('drained', 'warn'),
      'Held for': node.heldFor.length && h('div.chips', null, node.heldFor.map(application)),
      Labels: chips(Object.entries(node.labels).map(([key, value]) => `${key}=${value}`)),
      Taints: chips(node.taints),
    }),
    node.total ? table(['Allocation', 'Application', 'Size'], node.asks.map(row)) : empty('Nothing runs here.'),
    node.total > node.asks.length && h('p.note', null, `And ${count(node.total - node.asks.length)} more.`),
  ];
}

export default {
  title: 'Nodes',
  needsShim: true,

  load: (page) => Promise.all([page.get('ui/nodes', { q: page.params.q, resource: page.params.resource }), details(page, 'ui/node')]),

  render([nodes, node], page) {
    const options = [['', 'Fullest resource'], ...resourcesOf(page.partition.capacity).map((it) => [it, resourceName(it)])];
    const those = (test) => count(nodes.filter(test).length);
    const tally = `${those(([, used, drained]) => used === 0 && !drained)} idle · ${those(([, used]) => used >= 100)} full · ${those(([, , drained]) => drained)} drained`;
    return [
      h('div.toolbar', null, search(page, 'Search by name or label'),
        select('Resource', options, page.params.resource ?? '', (resource) => page.set({ resource }))),
      h('div.split', null,
        card(counted(nodes.length, 'node'), h('span.quiet', null, tally),
          nodes.length ? heatMap(nodes, Math.max(300, innerHeight - 270), (id) => page.set({ id }), page.params.id) : empty('No node matches.')),
        page.params.id && drawer(page, nodeDetails(node, page))),
    ];
  },
};
