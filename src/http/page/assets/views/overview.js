// The partition at a glance, from the other views' parts.

import { h } from '../dom.js';
import { amount, count, counted, resourceName, resourcesOf } from '../format.js';
import { heatMap } from '../heatmap.js';
import { bar, card, empty, name, since, table } from '../parts.js';
import { why } from './applications.js';
import { eventList } from './events.js';
import { gate, queueLegend, queueTree } from './queues.js';

const RESOURCES_SHOWN = 3;
const QUEUES_SHOWN = 12;
const ROWS_SHOWN = 5;

const tile = (label, value, ...rest) => h('div.tile', null, h('h2', null, name(label)), h('strong', null, value), rest);

function resourceTile(partition, resource) {
  const capacity = partition.capacity[resource];
  const used = (partition.allocated[resource] ?? 0) + (partition.foreign[resource] ?? 0);
  const label = `${amount(resource, used)} of ${amount(resource, capacity)}`;
  return tile(resourceName(resource), [`${capacity ? Math.floor((100 * used) / capacity) : 0}%`, h('small', null, label)],
    bar(capacity, { used }, { label }));
}

function waitingTable({ items }, page) {
  if (items.length === 0) return empty('Nothing waits.');
  return table(['Application', 'Why', '#Age'], items.map((application) => h('tr', { key: application.id },
    h('td', null, name(application.id, page.link('applications', { id: application.id }))),
    h('td.wide', null, why(application)),
    h('td.number.quiet', null, since(page, application.submitted)))));
}

export default {
  title: 'Overview',
  needsShim: true,

  load: (page) => Promise.all([
    page.get('ui/queues', { limit: QUEUES_SHOWN }),
    page.get('ui/nodes'),
    page.get('ui/applications', { show: 'waiting', limit: ROWS_SHOWN }),
    page.get('ui/events', { show: 'preempted', limit: ROWS_SHOWN }),
  ]),

  render([queues, nodes, waiting, preemptions], page) {
    const { partition } = page;
    const resources = resourcesOf(partition.capacity).slice(0, RESOURCES_SHOWN);
    const all = (total, view, params) => total > 0 && h('a.more', { href: page.link(view, params) }, `All ${count(total)}`);
    const open = (id) => { location.hash = page.link('nodes', { id }); };
    return [
      h('div.tiles', null,
        resources.map((resource) => resourceTile(partition, resource)),
        tile('applications', count(partition.applications), h('p', null, counted(partition.allocations, 'allocation'))),
        tile('waiting', count(waiting.total), h('p', null, counted(partition.pendingAsks, 'pending ask'))),
        tile('nodes', count(partition.nodes), h('p', null, `${count(partition.drainedNodes)} drained`))),
      h('div.columns', null,
        h('div.stack', null,
          card('Queues', all(queues.total, 'queues'), queueTree(queues.items, resources, page), queueLegend()),
          card('Waiting', all(waiting.total, 'applications', { show: 'waiting' }), waitingTable(waiting, page))),
        h('div.stack', null,
          card('Nodes', all(nodes.length, 'nodes'), nodes.length ? heatMap(nodes, 170, open) : empty('There is no node yet.')),
          card('Overcommit gate', null, gate(queues.items.find((queue) => queue.path === 'root'), resources)),
          card('Recent preemptions', all(preemptions.total, 'events', { show: 'preempted' }),
            preemptions.total ? eventList(preemptions.items, page) : empty('Nothing has been preempted.')))),
    ];
  },
};
