// Waiting applications on a time line, by when they are expected to start.

import { h } from '../dom.js';
import { counted, duration } from '../format.js';
import { list } from '../list.js';
import { bar, card, legend, search } from '../parts.js';
import { applicationColumns, waitsFor } from './applications.js';

/** So that a range without an end has room to show. */
const MARGIN = 1.1;

function timeLine({ summary, earliest, likely, latest }, now, scale) {
  const range = latest == null ? { pending: scale } : { borrowed: latest - Math.max(earliest, now) };
  const segments = { before: earliest - now, ...range };
  return [summary, earliest != null && bar(scale, segments, { mark: likely && Math.max(1, likely - now), label: summary })];
}

export default {
  title: 'Forecast',
  needsShim: true,

  load: (page) => page.get('ui/forecast'),

  render(rows, page) {
    const { name, queue, age } = applicationColumns(page);
    const times = rows.items.flatMap(({ expected }) => [expected.earliest, expected.likely, expected.latest]);
    const scale = MARGIN * (Math.max(page.now + 1000, ...times) - page.now);
    const start = { title: 'Expected start', sort: 'start', kind: 'wide', cell: ({ expected }) => timeLine(expected, page.now, scale) };
    const causes = { title: 'Waits for', cell: ({ expected }) => waitsFor(expected) };
    return [
      h('div.toolbar', null, search('Search by name, queue or user')),
      card(`${counted(rows.total, 'application')} waiting`, h('span.note', null, 'A forecast, if nothing more arrives.'),
        list([name, queue, start, causes, age], rows, { key: (it) => it.id, none: 'Nothing waits.' }),
        times.some(Boolean) && legend({ borrowed: 'range', mark: 'most likely', pending: 'or later', before: `The line runs from now to ${duration(scale / 1000)} ahead.` })),
    ];
  },
};
