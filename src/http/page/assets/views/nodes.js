// All nodes, as a heat map and as a list with the fullest first, and what runs on one of them.

import { link, linkTo, visit } from '../address.js';
import { orNothing } from '../client.js';
import { h } from '../dom.js';
import { amount, count, counted, resourceName, resourcesOf } from '../format.js';
import { heatMap } from '../heatmap.js';
import { list } from '../list.js';
import { applicationLink, badge, bar, card, chips, empty, facts, filters, legend, meter, meters, name, nodeLink, resourceMenu, search, section } from '../parts.js';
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

const STRANDED = { title: 'Stranded GPUs', sort: '-stranded', kind: 'number', cell: (it) => count(it.stranded) };

const COLUMNS = [
  { title: 'Node', sort: 'name', cell: ({ id }) => nodeLink(id) },
  { title: 'State', sort: 'state', cell: state },
  { title: 'Fullest', sort: '-used', cell: (node) => node.fullest && [h('b', null, `${node.percent}%`), h('div.quiet', null, name(resourceName(node.fullest)))] },
  { title: 'Use', kind: 'wide', cell: use },
  { title: 'Allocations', sort: '-allocations', kind: 'number', cell: (node) => count(node.allocations) },
];

const DOMAIN_COLUMNS = [
  { title: 'Domain', sort: 'name', cell: ({ path }) => name(path, link('nodes', { domain: path })) },
  { title: 'Level', sort: 'level', cell: ({ level }) => name(level) },
  { title: 'Use', kind: 'wide', cell: use },
  { title: 'Nodes', sort: '-nodes', kind: 'number', cell: ({ nodes }) => count(nodes) },
];

const texts = (all) => chips(all.map((text) => badge(name(text))));

const DEVICE_COLUMNS = [
  { title: 'Device', sort: 'name', cell: (device) => [name(device.name), ' ', device.failed && badge('failed', 'bad')] },
  { title: 'Allocated', sort: '-used', kind: 'wide', cell: ({ used, resource, attributes }) => [
    `${count(used)} of 1 `, name(resource), bar(1, { used }, { label: `${count(used)} allocated` }), texts(attributes)] },
];

export default {
  title: 'Nodes',
  needsShim: true,

  load: (page) => page.get('ui/nodes'),

  render(nodes, page) {
    const { cells, domains, stranded } = nodes;
    const strandedColumn = (stranded > 0 || /stranded/.test(page.params.sort)) && STRANDED;
    const those = (test) => count(cells.filter(test).length);
    const tally = `${those(([, used, drained]) => used === 0 && !drained)} idle · ${those(([, used]) => used >= 100)} full · ${those(([, , drained]) => drained)} drained`;
    const waste = stranded > 0 && h('span', { title: 'Free, but of no use to the common sizes of ask' }, ` · ${counted(stranded, 'GPU')} stranded`);
    return [
      h('div.toolbar', null, search('Search by name, label or taint'), resourceMenu('Fullest resource', resourcesOf(page.partition.capacity)), filters('domain')),
      card(counted(nodes.total, 'node'), h('span.quiet', null, tally, waste),
        cells.length > 0 && heatMap(cells, 260, openNode, page.params.id),
        list([...COLUMNS, strandedColumn], nodes, { key: (node) => node.id, isOpen: (node) => node.id === page.params.id }), nodes.total > 0 && nodeLegend()),
      (domains.total > 0 || page.params['domains.q'])
        && card('Topology', null, list([...DOMAIN_COLUMNS, strandedColumn], domains, { prefix: 'domains.', key: (it) => it.path })),
    ];
  },

  loadDetails: (page) => page.get('ui/node').catch(orNothing),

  renderDetails(node, page) {
    const events = h('a', { href: link('events', { node: page.params.id }) }, 'Events on this node');
    if (!node) return [empty('Not found. No node has this name now.'), events];
    const application = { title: 'Application', sort: 'application', cell: (ask) => applicationLink(ask.application) };
    return [
      use(node), nodeLegend(),
      facts({
        State: state(node),
        'Stranded GPUs': node.stranded && count(node.stranded),
        'Held for': chips(node.heldFor.map((id) => applicationLink(id))),
        Labels: texts(Object.entries(node.labels).map(([key, value]) => `${key}=${value}`)),
        Taints: texts(node.taints),
      }),
      events,
      (node.devices.total > 0 || page.params['devices.q']) && section('Devices', list(DEVICE_COLUMNS, node.devices, { prefix: 'devices.' })),
      section('Allocations', askList(node.asks, application, page, 'Nothing runs here.')),
    ];
  },
};
