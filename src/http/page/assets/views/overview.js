// The partition at a glance, from the other views' parts.

import { link } from '../address.js';
import { h } from '../dom.js';
import { amount, count, counted, percent, resourceName, resourcesOf } from '../format.js';
import { heatMap } from '../heatmap.js';
import { table } from '../list.js';
import { bar, card, empty, name, tile } from '../parts.js';
import { applicationColumns } from './applications.js';
import { preemptionList } from './events.js';
import { openNode } from './nodes.js';
import { byPath, gate, queueColumns, queueLegend } from './queues.js';

const QUEUES_SHOWN = 8;
const ROWS_SHOWN = 5;

/** The percentage is of Allot's own allocations, as on the command line. */
function resourceTile(partition, resource) {
  const [capacity, used, borrowed] = [partition.capacity, partition.allocated, partition.foreign].map((it) => it[resource] ?? 0);
  const label = `${amount(resource, used, capacity)} of ${amount(resource, capacity, used)}`;
  return capacity > 0 && tile(name(resourceName(resource)), [percent(used, capacity), h('small', null, label)],
    bar(capacity, { used, borrowed }, { label }),
    borrowed > 0 && h('p', null, `and ${percent(borrowed, capacity)} by foreign work`));
}

/** A link to the whole list, which says how much of it is shown here. */
const more = ({ items, total }, view, params) => total > 0
  && h('a.note', { href: link(view, params) }, items.length < total ? `${items.length} of ${count(total)} · See all` : 'See all');

export default {
  title: 'Overview',
  needsShim: true,

  load: (page) => Promise.all([
    page.get('ui/queues', { show: 'leaves', sort: '-used', limit: QUEUES_SHOWN }),
    page.get('ui/nodes', { limit: 1 }),
    page.get('ui/applications', { show: 'waiting', limit: ROWS_SHOWN }),
    page.get('ui/events', { show: 'preempted', limit: ROWS_SHOWN }),
  ]),

  render([queues, nodes, waiting, preemptions], page) {
    const [{ partition }, { root }] = [page, queues];
    const { name, why, age } = applicationColumns(page);
    const [queue, , use, , waits] = queueColumns(byPath);
    return [
      h('div.tiles', null,
        resourcesOf(partition.capacity).map((resource) => resourceTile(partition, resource)),
        tile('applications', count(partition.applications), h('p', null, counted(partition.allocations, 'allocation'))),
        tile('waiting', count(root.waiting), h('p', null, counted(root.pendingAsks, 'pending ask'))),
        tile('nodes', count(partition.nodes), h('p', null, `${count(partition.drainedNodes)} drained`))),
      h('div.columns', null,
        h('div.stack', null,
          card('Busiest queues', more(queues, 'queues', { show: 'leaves', sort: '-used' }),
            queues.total ? [table([queue, use, waits], queues.items, { key: (it) => it.path }), queueLegend()] : empty('There is no queue below root yet.')),
          card('Waiting longest', more(waiting, 'applications', { show: 'waiting' }),
            waiting.total ? table([name, { ...why, title: 'Why it waits' }, age], waiting.items, { key: (it) => it.id }) : empty('Nothing waits.'))),
        h('div.stack', null,
          card('Nodes', nodes.total > 0 && h('a.note', { href: link('nodes') }, 'See the fullest'),
            nodes.total ? heatMap(nodes.cells, 170, openNode) : empty('There is no node yet.')),
          card('Overcommit gate', null, gate(root)),
          card('Recent preemptions', more(preemptions, 'events', { show: 'preempted' }),
            preemptions.total ? preemptionList(preemptions.items, page) : empty('There is none among the events that are kept.')))),
    ];
  },
};
