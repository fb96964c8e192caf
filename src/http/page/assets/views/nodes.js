// All nodes, as a heat map and as a list with the fullest first, and what runs on one of them.

import { link, linkTo, visit } from '../address.js';
import { orNothing } from '../client.js';
import { h } from '../dom.js';
import { amount, count, counted, resourceName, resourcesOf } from '../format.js';
import { heatMap } from '../heatmap.js';
import { list } from '../list.js';
import { applicationLink, badge, card, chips, empty, facts, legend, meter, meters, name, nodeLink, resourceMenu, search, section } from '../parts.js';
import { askList } from './applications.js';

export const openNode = (id) => visit(linkTo('nodes', id));

const state = (node) => badge(node.state, node.state === 'drained' ? 'warn' : 'good');

const nodeLegend = () => legend({ used: 'allocated', borrowed: 'foreign', promised: 'held' });

const use = (node) => meters(resourcesOf(node.capacity).filter((resource) => node.capacity[resource] > 0).map((resource) => {
  const [of, used, borrowed, promised] = [node.capacity, node.allocated, node.foreign, node.held].map((it) => it[resource] ?? 0);
  const text = (value) => amount(resource, value, of);
  const label = `${text(used)} allocated, ${text(borrowed)} foreign and ${text(promised)} held, of ${text(of)}`;
  return meter(resource, { taken: used + borrowed, of, segments: { used, borrowed, promised }, label });
}));

const COLUMNS = [
  { title: 'Node', sort: 'name', cell: ({ id }) => nodeLink(id) },
  { title: 'State', sort: 'state', cell: state },
  { title: 'Fullest', sort: '-used', cell: (node) => node.fullest && [h('b', null, `${node.percent}%`), h('div.quiet', null, name(resourceName(node.fullest)))] },
  { title: 'Use', kind: 'wide', cell: use },
  { title: 'Allocations', sort: '-allocations', kind: 'number', cell: (node) => count(node.allocations) },
];

export default {
  title: 'Nodes',
  needsShim: true,

  load: (page) => page.get('ui/nodes'),

  render(nodes, page) {
    const { cells } = nodes;
    const those = (test) => count(cells.filter(test).length);
    const tally = `${those(([, used, drained]) => used === 0 && !drained)} idle · ${those(([, used]) => used >= 100)} full · ${those(([, , drained]) => drained)} drained`;
    return [
      h('div.toolbar', null, search('Search by name, label or taint'), resourceMenu('Fullest resource', resourcesOf(page.partition.capacity))),
      card(counted(nodes.total, 'node'), h('span.quiet', null, tally),
        cells.length > 0 && heatMap(cells, 260, openNode, page.params.id),
        list(COLUMNS, nodes, { key: (node) => node.id, isOpen: (node) => node.id === page.params.id }), nodes.total > 0 && nodeLegend()),
    ];
  },

  loadDetails: (page) => page.get('ui/node').catch(orNothing),

  renderDetails(node, page) {
    const events = h('a', { href: link('events', { node: page.params.id }) }, 'Events on this node');
    if (!node) return [empty('Not found. No node has this name now.'), events];
    const texts = (all) => chips(all.map((text) => badge(name(text))));
    const application = { title: 'Application', sort: 'application', cell: (ask) => applicationLink(ask.application) };
    return [
      use(node), nodeLegend(),
      facts({
        State: state(node),
        'Held for': chips(node.heldFor.map((id) => applicationLink(id))),
        Labels: texts(Object.entries(node.labels).map(([key, value]) => `${key}=${value}`)),
        Taints: texts(node.taints),
      }),
      events,
      section('Allocations', askList(node.asks, application, page, 'Nothing runs here.')),
    ];
  },
};
