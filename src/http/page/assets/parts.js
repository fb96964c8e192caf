// The pieces that views are made of.

import { h } from './dom.js';
import { age, count } from './format.js';

/** @typedef {import('./main.js').Page} Page */

/** @param {string} title @param {any} extra What stands to the right of the title. */
export const card = (title, extra, ...body) =>
  h('section.card', null, h('header', null, h('h2', null, title), extra), body);

/** @param {string} text */
export const empty = (text) => h('p.empty', null, text);

/** @param {string} text @param {'' | 'good' | 'warn' | 'bad' | 'info'} [tone] */
export const badge = (text, tone = '') => h('span', { class: `badge ${tone}` }, text);

/** A name that users chose: cut to fit, and unable to turn the text around it. */
export const name = (text, href) => h(href ? 'a.name' : 'span.name', { href, title: text, dir: 'ltr' }, text);

/** @param {Page} page @param {number} at Unix milliseconds. */
export const since = (page, at) => h('time', { title: new Date(at).toLocaleString() }, age(page.now - at));

/** @param {string[]} headings One that starts with `#` stands over numbers. */
export function table(headings, rows) {
  const heading = (text) => h(text.startsWith('#') ? 'th.number' : 'th', { scope: 'col' }, text.replace(/^#/, ''));
  return h('div.scroll', null,
    h('table', null, h('thead', null, h('tr', null, headings.map(heading))), h('tbody', null, rows)));
}

/**
 * @param {number} scale What the whole width stands for.
 * @param {Record<string, number>} segments By class: used, borrowed, promised or pending.
 * @param {{ mark?: number, label: string }} options
 */
export function bar(scale, segments, { mark, label }) {
  const share = (value) => (scale > 0 ? Math.max(0, Math.min(100, (100 * value) / scale)) : 0);
  const parts = Object.entries(segments).map(([kind, value]) => h(`i.${kind}`, { style: `width:${share(value)}%` }));
  return h('div.bar', { role: 'img', 'aria-label': label, title: label },
    h('div', null, parts), mark > 0 && h('b', { style: `left:${share(mark)}%` }));
}

/** @param {Record<string, string>} entries The meaning of each class of a bar. */
export const legend = (entries) =>
  h('div.legend', null, Object.entries(entries).map(([kind, text]) => h('span', null, h(`i.${kind}`), text)));

/** A box that sets the parameter `q`. @param {Page} page @param {string} label */
export const search = (page, label) => h('input', {
  type: 'search', placeholder: label, 'aria-label': label, 'aria-keyshortcuts': '/', spellcheck: 'false', maxlength: 500,
  '.value': page.params.q ?? '',
  oninput: (event) => page.set({ q: event.target.value }),
});

/** Buttons that set one parameter. @param {Page} page @param {[string, string][]} options Values and labels. */
export function choice(page, parameter, options) {
  const button = ([value, label]) => h('button', {
    'aria-pressed': String((page.params[parameter] ?? '') === value),
    onclick: () => page.set({ [parameter]: value }),
  }, label);
  return h('div.choice', { role: 'group', 'aria-label': parameter }, options.map(button));
}

/** @param {string} label @param {[string, string][]} options @param {(value: string) => void} change */
export const select = (label, options, value, change) =>
  h('select', { key: label, 'aria-label': label, title: label, '.value': value, onchange: (event) => change(event.target.value) },
    options.map(([value, text]) => h('option', { key: value, value }, text)));

/** Says so when the server cut a list short. @param {{ total: number, items: any[] }} list */
export const cut = ({ total, items }) =>
  total > items.length && h('p.note', null, `Showing ${count(items.length)} of ${count(total)}. Search to find the others.`);

/** The details of what the parameter `id` names. @param {Page} page */
export const drawer = (page, ...body) =>
  h('aside.drawer', { key: page.params.id, tabindex: -1, 'aria-label': 'Details' },
    h('header', null, h('h2', null, name(page.params.id)),
      h('button.close', { 'aria-label': 'Close', 'aria-keyshortcuts': 'Escape', onclick: () => page.set({ id: '' }) }, '×')),
    body);

/** @param {Record<string, any>} entries Those without a value are left out. */
export const facts = (entries) =>
  h('dl', null, Object.entries(entries).map(([term, value]) => !!value && [h('dt', null, term), h('dd', null, value)]));

/** Loads what the parameter `id` names, or null if that has gone. @param {Page} page @param {string} route */
export async function details(page, route) {
  try {
    return page.params.id ? await page.get(route, { id: page.params.id }) : null;
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}
