// Every list: sorted by its headings, searched, and paged to its end.

import { address, change } from './address.js';
import { h } from './dom.js';
import { count } from './format.js';
import { empty, narrow, search } from './parts.js';

const PAGE_ROWS = 50;
const collator = new Intl.Collator('en', { numeric: true });

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: any) => any} cell
 * @property {string} [sort] What the parameter `sort` becomes. With a `-` in front, the largest come first.
 * @property {'number' | 'wide'} [kind]
 * @property {(row: any) => string | number | null} [value] What `pageOf` searches and sorts by.
 *
 * @typedef {{ total: number, from: number, limit: number, items: any[] }} Rows One page of a list.
 *
 * @typedef {object} Options
 * @property {string} [prefix] Of its parameters, such as `asks.`. Such a list has its own search box.
 * @property {(row: any) => string} [key]
 * @property {(row: any) => boolean} [isOpen]
 * @property {string} [none] What stands in place of no rows.
 */

const columnOf = (sort = '') => sort.replace(/^-/, '');

/** A click sorts, the next turns the order round, and the third restores the usual one. */
function heading({ title, sort, kind }, prefix) {
  if (!sort || prefix == null) return h('th', { scope: 'col', class: `${kind ?? ''} fixed` }, title);
  const chosen = address().params[`${prefix}sort`] ?? '';
  const isChosen = columnOf(chosen) === columnOf(sort);
  const turned = sort.startsWith('-') ? columnOf(sort) : `-${sort}`;
  const next = { [sort]: turned, [turned]: '' }[chosen] ?? sort;
  return h('th', { scope: 'col', class: kind, 'aria-sort': isChosen && (chosen.startsWith('-') ? 'descending' : 'ascending') },
    h('button', { onclick: () => narrow(`${prefix}sort`, isChosen ? next : sort) }, title));
}

/** Without a `prefix` it cannot be sorted. @param {Column[]} columns @param {Options} [options] */
export function table(columns, items, { prefix, key, isOpen } = {}) {
  const shown = columns.filter(Boolean);
  const row = (item) => h('tr', { key: key?.(item), 'aria-current': !!isOpen?.(item) && 'true' },
    shown.map(({ title, cell, kind }) => h('td', { class: kind, 'data-title': title }, cell(item))));
  return h('div.scroll', null, h('table', null,
    h('thead', null, h('tr', null, shown.map((column) => heading(column, prefix)))), h('tbody', null, items.map(row))));
}

/** @param {Rows} rows @param {string} prefix */
export function pager({ total, from, limit, items }, prefix) {
  if (total <= limit && from === 0) return null;
  const last = Math.floor((total - 1) / limit) * limit;
  // A button that is `disabled` would lose the focus.
  const button = (label, to, isPossible) =>
    h('button', { 'aria-disabled': String(!isPossible), onclick: () => isPossible && change({ [`${prefix}from`]: to && String(to) }) }, label);
  return h('div.pager', { key: 'pager' },
    h('span', null, `${count(from + 1)}–${count(from + items.length)} of ${count(total)}`),
    button('First', 0, from > 0), button('Previous', Math.max(0, from - limit), from > 0),
    button('Next', from + limit, from + limit < total), button('Last', last, from + limit < total));
}

/** @param {Column[]} columns @param {Rows} rows @param {Options} [options] */
export function list(columns, rows, { prefix = '', none = 'There are none.', ...options } = {}) {
  const isSearched = !!address().params[`${prefix}q`];
  const box = prefix && (isSearched || rows.total > 10) && search(`Search the ${prefix.slice(0, -1)}`, `${prefix}q`);
  return [
    h('div.toolbar', null, box, pager(rows, prefix)),
    rows.total ? table(columns, rows.items, { prefix, ...options }) : empty(isSearched ? 'Nothing matches the search.' : none),
  ];
}

/**
 * For rows that the browser has all of: searches, sorts and pages them as the server does.
 * The first column is the name.
 * @param {Column[]} columns @param {any[]} all @returns {Rows}
 */
export function pageOf(columns, all, prefix = '', limit = PAGE_ROWS) {
  const [q = '', sort = '', start] = ['q', 'sort', 'from'].map((key) => address().params[prefix + key]);
  const [sought, known] = [q.trim().toLowerCase(), columns.filter((column) => column?.value)];
  const text = (row) => known.map((column) => column.value(row)).filter((it) => typeof it === 'string').join(' ').toLowerCase();
  const found = all.filter((row) => sought.split(/\s+/).every((word) => text(row).includes(word)));
  const chosen = known.find((column) => sort && columnOf(column.sort) === columnOf(sort));
  const { value } = chosen ?? known[0];
  const isSought = (row) => !chosen && value(row).toLowerCase() === sought;
  const order = (a, b) => (typeof a === 'string' ? collator.compare(a, b) : (a ?? -1) - (b ?? -1));
  found.sort((a, b) => isSought(b) - isSought(a) || (sort.startsWith('-') ? -1 : 1) * order(value(a), value(b)));
  const wanted = Math.max(0, parseInt(start, 10) || 0);
  const from = wanted < found.length ? wanted : Math.floor(Math.max(0, found.length - 1) / limit) * limit;
  return { total: found.length, from, limit, items: found.slice(from, from + limit) };
}
