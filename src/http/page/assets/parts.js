// The pieces that the views and the simulator's report are made of.

import { address, change, link, linkTo, listParams, visit } from './address.js';
import { h } from './dom.js';
import { age, amount, resourceName } from './format.js';

/** @typedef {'' | 'good' | 'warn' | 'bad' | 'info'} Tone */

/** @param {any} title @param {any} extra What stands to the right of the title. */
export const card = (title, extra, ...body) =>
  h('section.card', null, h('header', null, h('h2', null, title), extra), body);

/** A part of the details. @param {string} title */
export const section = (title, ...body) => h('section.stack', { key: title }, h('h3', null, title), body);

export const tile = (label, value, ...rest) => h('div.tile', null, h('h2', null, label), h('strong', null, value), rest);

export const empty = (...text) => h('p.empty', null, text);

export const note = (...text) => h('p.note', null, text);

/** @param {Tone} tone */
export const notice = (tone, ...text) => h('p', { class: `notice ${tone}`, role: 'alert' }, text);

/** @param {any} text @param {Tone} [tone] */
export const badge = (text, tone = '') => h('span', { class: `badge ${tone}` }, text);

/** A name that users chose. It wraps, is never cut, and cannot turn the text around it. */
export const name = (text, href) => text !== '' && h(href ? 'a.name' : 'span.name', { href, dir: 'ltr' }, text);

/** @param {string} id @param {string} [stamp] Which of the applications of that id. */
export const applicationLink = (id, stamp) => name(id, linkTo('applications', id, stamp));
export const nodeLink = (id) => name(id, linkTo('nodes', id));
export const queueLink = (path, text = path) => name(text, linkTo('queues', path));
export const userLink = (user) => name(user, link('applications', { user }));

/** @param {{ now: number }} page @param {number} at Unix milliseconds. */
export const since = (page, at) => h('time', { title: new Date(at).toLocaleString() }, age(page.now - at));

/** The date, and how long ago that was. @param {{ now: number }} page @param {number | null} at */
export const moment = (page, at) => at != null && [new Date(at).toLocaleString(), h('span.quiet', null, ` · ${age(page.now - at)} ago`)];

/**
 * @param {number} scale What the whole width stands for.
 * @param {Record<string, number>} segments By class: used, borrowed, promised, pending or failed.
 * @param {{ mark?: number, label: string }} options
 */
export function bar(scale, segments, { mark, label }) {
  const share = (value) => (scale > 0 ? Math.max(0, Math.min(100, (100 * value) / scale)) : 0);
  const parts = Object.entries(segments).map(([kind, value]) => h(`i.${kind}`, { style: `width:${share(value)}%` }));
  return h('div.bar', { role: 'img', 'aria-label': label, title: label },
    h('div', null, parts), mark > 0 && h('b', { style: `left:${share(mark)}%` }));
}

/**
 * How much of one resource is taken, as figures over a bar.
 * @param {string} resource
 * @param {{ taken: number, of: number, segments: Record<string, number>, mark?: number, label: string }} use
 */
export const meter = (resource, { taken, of, segments, mark, label }) => h('div.meter', { key: resource },
  h('div.figures', null, h('span.quiet', null, name(resourceName(resource))),
    h('span', null, amount(resource, taken, of), h('span.quiet', null, ` / ${amount(resource, of, taken)}`),
      segments.pending > 0 && h('span.wants', null, ` +${amount(resource, segments.pending)}`))),
  bar(Math.max(of, taken), segments, { mark, label }));

export const meters = (...all) => h('div.meters', null, all);

/** @param {Record<string, string>} entries The meaning of each class of a bar. */
export const legend = (entries) =>
  h('div.legend', null, Object.entries(entries).map(([kind, text]) => h('span', null, h(`i.${kind}`), text)));

/** Changes what a list holds, and so goes back to its first page. */
export const narrow = (parameter, value, typed) => change({ [parameter]: value, [parameter.replace(/\w+$/, 'from')]: '' }, typed);

const valueOf = (parameter) => address().params[parameter] ?? '';

/** @param {string} label @param {string} [parameter] */
export const search = (label, parameter = 'q') => h('input', {
  type: 'search', placeholder: label, 'aria-label': label, spellcheck: 'false', maxlength: 500,
  '.value': valueOf(parameter),
  oninput: (event) => narrow(parameter, event.target.value, parameter),
});

/** Buttons that set the parameter `show`. @param {[string, string][]} options Values and labels. */
export function choice(options) {
  const button = ([value, label]) => h('button', { 'aria-pressed': String(valueOf('show') === value), onclick: () => narrow('show', value) }, label);
  return h('div.choice', { role: 'group', 'aria-label': 'Show' }, options.map(button));
}

/** For each of these parameters that a link has set, a button that drops it. @param {string[]} parameters */
export const filters = (...parameters) => parameters.filter(valueOf).map((parameter) =>
  h('button.filter', { key: parameter, title: 'Drop this filter', onclick: () => narrow(parameter, '') }, `${parameter} `, name(valueOf(parameter)), ' ×'));

/** @param {string} label @param {[string, string][]} options @param {(value: string) => void} onchange */
export const select = (label, options, value, onchange) =>
  h('select', { key: label, 'aria-label': label, title: label, '.value': value, onchange: (event) => onchange(event.target.value) },
    options.map(([value, text]) => h('option', { key: value, value }, text)));

/** @param {string} any What no choice means. @param {string[]} resources */
export function resourceMenu(any, resources, parameter = 'resource') {
  const options = [...new Set(['', ...resources, valueOf(parameter)])].map((it) => [it, it ? resourceName(it) : any]);
  return select('Resource', options, valueOf(parameter), (it) => narrow(parameter, it));
}

/** The details of what the parameter `id` names. They lie over the view, so that nothing in it moves. */
export const drawer = (params, ...body) =>
  h('section.drawer', { key: `${params.id} ${params.stamp}`, tabindex: -1, 'aria-label': 'Details' },
    h('header', null, h('h2', null, name(params.id)),
      h('button.close', { 'aria-label': 'Close', 'aria-keyshortcuts': 'Escape', onclick: () => visit(link(address().view, listParams(params))) }, '×')),
    body);

/** @param {Record<string, any>} entries Those without a value are left out. */
export const facts = (entries) =>
  h('dl', null, Object.entries(entries).map(([term, value]) => !!value && [h('dt', null, term), h('dd', null, value)]));

/** @param {any[]} items */
export const chips = (items) => items.length > 0 && h('div.chips', null, items);
