// The frame of the page: tabs, the choice of a shim, keys, and loading again.

import { h, patch } from './dom.js';
import { select } from './parts.js';
import views from './views.js';

/**
 * @typedef {object} Page What a view is given.
 * @property {Record<string, string>} params The view's parameters, which live in the address.
 * @property {(changes: Record<string, string>) => void} set Changes some of them.
 * @property {(view: string, params?: Record<string, string>) => string} link
 * @property {(route: string, query?: Record<string, any>) => Promise<any>} get JSON, for the chosen shim.
 * @property {() => void} redraw
 * @property {number} now The server's time in Unix milliseconds.
 * @property {any} [partition] The chosen partition's totals, for a view that `needsShim`.
 */

const REFRESH_MS = 2000;
/** A page that takes long to load rests so many times as long, to spare the scheduler. */
const REST_FACTOR = 5;
const TYPING_MS = 120;
const THEMES = { auto: '◐', light: '○', dark: '●' };

const root = document.getElementById('page');
const names = Object.keys(views);
let theme = Object.hasOwn(THEMES, localStorage.theme ?? '') ? localStorage.theme : 'auto';
let paused = false;
let timer;
let loading = new AbortController();
/** What was last loaded: { name, page, status, data }. */
let shown = {};
let failure = null;
let opener = null;

const isRefused = () => [401, 403].includes(failure?.status);
const filled = (params) => new URLSearchParams(Object.entries(params).filter(([, value]) => value));

function link(view, params = {}) {
  const query = String(filled(params));
  return `#${view}${query && '?'}${query}`;
}

function address() {
  const [, name, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { name: names.includes(name) ? name : names[0], params: Object.fromEntries(new URLSearchParams(query)) };
}

function set(changes) {
  const { name, params } = address();
  history.replaceState(null, '', link(name, { ...params, ...changes }));
  refreshIn('q' in changes ? TYPING_MS : 0);
}

function choose(scope) {
  history.pushState(null, '', `?${filled(scope)}#${address().name}`);
  refreshIn(0);
}

async function get(route, query, signal) {
  const url = new URL(`${route}?${filled(query)}`, location.origin + location.pathname);
  const headers = sessionStorage.token ? { authorization: `Bearer ${sessionStorage.token}` } : {};
  const response = await fetch(url, { signal, headers, cache: 'no-store' });
  const text = await response.text();
  if (!response.ok) {
    const json = response.headers.get('content-type')?.includes('json');
    throw Object.assign(new Error(json ? JSON.parse(text).message : text), { status: response.status });
  }
  // Without prototypes, so that a resource or label may be called `constructor`.
  return JSON.parse(text, (_, value) => (value && typeof value === 'object' && !Array.isArray(value) ? Object.setPrototypeOf(value, null) : value));
}

async function load(signal) {
  const { name, params } = address();
  let scope = Object.fromEntries(new URLSearchParams(location.search));
  const status = views[name].needsShim ? await get('ui/status', scope, signal) : null;
  scope = { shim: status?.shim?.id, partition: status?.partition?.name };
  const page = {
    params, set, link, redraw: draw, now: status?.now ?? Date.now(), partition: status?.partition,
    get: (route, query) => get(route, { ...scope, ...query }, signal),
  };
  const ready = !status || !!status.partition;
  return { name, page, status, ready, data: ready && await views[name].load(page) };
}

function refreshIn(delay) {
  loading.abort();
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

async function refresh() {
  loading = new AbortController();
  const { signal } = loading;
  const started = performance.now();
  const outcome = await load(signal).catch((error) => error);
  if (signal.aborted) return;
  failure = outcome instanceof Error ? outcome : null;
  if (!failure) shown = outcome;
  if (!paused && !document.hidden && !isRefused()) {
    timer = setTimeout(refresh, Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - started)));
  }
  draw();
}

function header(name) {
  const { shim, shims = [], partition } = shown.status ?? {};
  const options = (values) => values.map((value) => [value, value]);
  const tab = (view, index) =>
    h('a', { href: link(view), 'aria-current': view === name && 'page', 'aria-keyshortcuts': index + 1 }, views[view].title);
  const [tone, state] = failure ? ['bad', isRefused() ? 'Signed out' : 'Offline'] : paused ? ['', 'Paused'] : ['good', 'Live'];
  return h('header.top', null,
    h('h1', null, h('img', { src: 'assets/icon.svg', alt: '' }), 'Allot'),
    h('nav', { 'aria-label': 'Views' }, names.map(tab)),
    h('div.tools', null,
      shims.length > 0 && select('Shim', options(shims), shim?.id ?? '', (id) => choose({ shim: id })),
      shim?.partitions.length > 1 && select('Partition', options(shim.partitions), partition?.name ?? '',
        (chosen) => choose({ shim: shim.id, partition: chosen })),
      h('button', { title: paused ? 'Resume (p)' : 'Pause (p)', onclick: togglePause }, h('i', { class: `dot ${tone}` }), state),
      h('button', { title: `Theme: ${theme} (t)`, 'aria-label': `Theme: ${theme}`, onclick: nextTheme }, THEMES[theme])));
}

function notice() {
  const say = (tone, ...text) => h('p', { key: 'notice', class: `notice ${tone}`, role: 'alert' }, text);
  const shim = shown.status?.shim;
  if (isRefused()) return null;
  if (failure) {
    const cause = failure.status ? `The server says: ${failure.message.trim()}.` : 'The server does not answer.';
    return say('bad', cause, shown.ready && ' What you see may be out of date.');
  }
  if (shim?.failed) return say('bad', 'This shim’s engine stopped on a fault. The shim must register again.');
  if (shim?.recovering) return say('warn', 'The shim is replaying its state. Nothing is placed until it has finished.');
  return shim && !shim.connected && say('warn', 'This shim has no open stream, so it hears of no decision.');
}

/** The token lasts as long as the browser's tab. */
function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.token = event.target.token.value.trim();
    refreshIn(0);
  };
  return h('form.welcome', { onsubmit }, h('h2', null, 'Sign in'), h('p', { role: 'alert' }, `The server says: ${failure.message.trim()}.`),
    h('div.toolbar', null,
      h('input', { type: 'password', name: 'token', 'aria-label': 'Token', placeholder: 'A reader’s token', pattern: ' *[!-~]+ *', required: true, autofocus: true }),
      h('button', null, 'Sign in')));
}

function content(name) {
  if (isRefused()) return signIn();
  const { page, status, ready, data } = shown;
  if (shown.name !== name) return !failure && h('p.empty', null, 'Loading…');
  if (ready) return views[name].render(data, page);
  if (status.shims.length === 0) {
    return h('div.welcome', null, h('h2', null, 'No shim has registered yet'),
      h('p', null, 'Connect one to the gRPC port, or watch a pretend cluster with ', h('code', null, 'allot serve --demo'), '.'));
  }
  return !status.shim?.failed && h('div.welcome', null, h('h2', null, `There is no such ${status.shim ? 'partition' : 'shim'}`),
    h('p', null, h('a', { href: `?#${name}` }, 'Show the first one')));
}

function draw() {
  const { name } = address();
  const [before, focused] = [root.querySelector('.drawer'), document.activeElement];
  document.documentElement.dataset.theme = theme;
  document.title = `${views[name].title} · Allot`;
  patch(root, h('div', { id: 'page' }, header(name), h('main', { key: name, 'data-view': name }, notice(), content(name))));
  const drawer = root.querySelector('.drawer');
  if (drawer && drawer !== before) {
    opener = focused;
    drawer.focus();
  } else if (before && !drawer) {
    opener?.focus();
  }
}

function togglePause() {
  paused = !paused;
  refreshIn(0);
}

function nextTheme() {
  const all = Object.keys(THEMES);
  theme = all[(all.indexOf(theme) + 1) % all.length];
  localStorage.theme = theme;
  draw();
}

addEventListener('keydown', (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === 'Escape') root.querySelector('.drawer .close')?.click();
  if (event.target.matches('input, select')) return;
  const view = /^[1-9]$/.test(event.key) && names[event.key - 1];
  if (view) location.hash = link(view);
  else if (event.key === '/') root.querySelector('input[type=search]')?.focus();
  else if (event.key === 'p') togglePause();
  else if (event.key === 't') nextTheme();
  else return;
  event.preventDefault();
});
// A change of the fragment fires this too.
addEventListener('popstate', () => refreshIn(0));
document.addEventListener('visibilitychange', () => document.hidden || paused || refreshIn(0));
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', draw);
draw();
refresh();
