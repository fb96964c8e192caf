// The frame of the page: tabs, the choice of a shim, notices and keys.

import { address, link, listParams, queryOf, visit } from './address.js';
import { get } from './client.js';
import { h, patch } from './dom.js';
import { Feed } from './feed.js';
import { drawer, empty, name, notice, select } from './parts.js';
import views from './views.js';

/**
 * @typedef {object} Page What a view is given.
 * @property {Record<string, string>} params The parameters of the address that it was loaded for.
 * @property {(route: string, query?: Record<string, any>) => Promise<any>} get JSON for the chosen shim. The query defaults to `params`.
 * @property {number} now The server's time in Unix milliseconds. Without `needsShim`, it is the `now` of what `load` returned.
 * @property {any} [partition] The chosen partition's totals, for a view that `needsShim`.
 */

const TYPING_MS = 120;
/** The menu cuts a longer name. */
const MENU_LETTERS = 14;
const THEMES = { auto: '◐', light: '○', dark: '●' };

const root = document.getElementById('page');
const tabs = Object.keys(views);
const feed = new Feed(load, draw);
let theme = Object.hasOwn(THEMES, localStorage.theme ?? '') ? localStorage.theme : 'auto';
let tokensTried = 0;
let opener = null;

const chosenScope = () => Object.fromEntries(new URLSearchParams(location.search));
const chosenTab = () => (tabs.includes(address().view) ? address().view : tabs[0]);
const chooseScope = (scope) => visit(`?${queryOf(scope)}#${chosenTab()}`);

async function load(signal) {
  const [tab, { params }] = [chosenTab(), address()];
  const view = views[tab];
  const status = view.needsShim ? await get('ui/status', chosenScope(), signal) : null;
  const scope = { shim: status?.shim?.id, partition: status?.partition?.name };
  // Otherwise a restart, or another reader of the link, could get another cluster.
  if (scope.shim && !chosenScope().shim) {
    history.replaceState(history.state, '', `?${queryOf({ ...chosenScope(), shim: scope.shim })}${location.hash}`);
  }
  const page = { params, partition: status?.partition, get: (route, query = params) => get(route, { ...query, ...scope }, signal) };
  const ready = !status || !!status.partition;
  const [data, details] = ready ? await Promise.all([view.load(page), params.id && view.loadDetails?.(page)]) : [];
  page.now = status?.now ?? data.now;
  return { tab, search: location.search, page, status, ready, data, details };
}

/** What was loaded, unless it is of another view or cluster. */
function current() {
  const { loaded } = feed;
  return loaded?.tab === chosenTab() && loaded.search === location.search ? loaded : null;
}

function freshness() {
  if (feed.isRefused) return ['bad', 'Signed out'];
  if (feed.failure) return ['bad', 'Offline'];
  if (feed.isLate) return ['warn', 'Waiting'];
  if (feed.paused) return ['', 'Paused'];
  if (!feed.loaded) return ['', 'Loading'];
  return ['good', feed.restMs < 3000 ? 'Live' : `Every ${Math.round(feed.restMs / 1000)} s`];
}

function scopeMenus() {
  const { shims = [], shim, partition } = feed.loaded?.status ?? {};
  const chosen = chosenScope();
  const menu = (label, known, value, onchange) =>
    select(label, [...new Set([...known, value])].map((it) => [it, it]), value, onchange);
  return views[chosenTab()].needsShim && shims.length > 0 && [
    menu('Shim', shims, chosen.shim ?? shim?.id ?? '', (id) => chooseScope({ shim: id })),
    shim?.id === chosen.shim && shim?.partitions.length > 1
      && menu('Partition', shim.partitions, chosen.partition ?? partition.name, (it) => chooseScope({ shim: shim.id, partition: it })),
  ];
}

function header() {
  const tab = (view, index) =>
    h('a', { href: link(view), 'aria-current': view === chosenTab() && 'page', 'aria-keyshortcuts': index + 1 }, views[view].title);
  const [tone, state] = freshness();
  return h('header.top', null,
    h('h1', null, h('img', { src: 'assets/icon.svg', alt: '' }), 'Allot'),
    h('nav', { 'aria-label': 'Views' }, tabs.map(tab)),
    h('div.tools', null, scopeMenus(),
      h('button', { key: 'pause', title: feed.paused ? 'Resume (p)' : 'Pause (p)', onclick: togglePause }, h('i', { class: `dot ${tone}` }), state),
      h('button', { key: 'theme', title: `Theme: ${theme} (t)`, 'aria-label': `Theme: ${theme}`, onclick: nextTheme }, THEMES[theme]),
      !!sessionStorage.token && !feed.isRefused && h('button', { onclick: signOut }, 'Sign out')),
    warning());
}

function warning() {
  const { failure } = feed;
  const shim = current()?.status?.shim;
  const age = current() && ` What you see is from ${new Date(feed.loadedAt).toLocaleString()}.`;
  if (feed.isRefused) return null;
  if (failure) return notice('bad', failure.status ? `The server says: ${failure.message}.` : 'The server does not answer.', age);
  if (feed.isLate) return notice('warn', 'Waiting for the server.', age);
  if (feed.paused) return notice('', 'Paused.', age);
  if (shim?.failed) return notice('bad', 'This shim’s engine stopped on a fault. The shim must register again.');
  if (shim?.recovering) return notice('warn', 'The shim is replaying its state. Nothing is placed until it has finished.');
  return shim && !shim.connected && notice('warn', 'This shim has no open stream, so it hears of no decision, and the figures are those that it left.');
}

function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.token = event.target.token.value.trim();
    event.target.reset();
    tokensTried += 1;
    feed.failure = null;
    feed.refresh();
  };
  return h('form.welcome', { onsubmit }, h('h2', null, 'Sign in'),
    h('p', { role: 'alert' }, tokensTried > 0 && `Attempt ${tokensTried} failed. `, `The server says: ${feed.failure.message}.`),
    h('div.toolbar', null,
      h('input', { type: 'password', name: 'token', 'aria-label': 'Token', placeholder: 'A reader’s token', pattern: ' *[!-~]+ *', required: true }),
      h('button', null, 'Sign in')));
}

function signOut() {
  sessionStorage.removeItem('token');
  location.reload();
}

function absence({ shims, shim }) {
  const say = (title, ...text) => h('div.welcome', null, h('h2', null, title), h('p', null, text));
  const { shim: wanted, partition } = chosenScope();
  if (shim) return !shim.failed && say(['There is no partition ', name(partition ?? '')], h('a', { href: `?${queryOf({ shim: shim.id })}` }, 'Show the default one'));
  if (wanted) return say(['The shim ', name(wanted), ' is not registered'], 'It is shown as soon as it is. ', shims.length > 0 && 'The menu above has the others.');
  return say('No shim has registered yet', 'Connect one to the gRPC port, or watch a pretend cluster with ', h('code', null, 'allot serve --demo'), '.');
}

function content() {
  if (feed.isRefused) return signIn();
  const [view, { params }, loaded] = [views[chosenTab()], address(), current()];
  const loading = () => !feed.failure && empty('Loading…');
  if (!loaded) return loading();
  const { page, status, ready, data, details } = loaded;
  if (!ready) return absence(status);
  // While an answer is on its way the old rows stay, but they must not pass for those of a new search.
  const isOutdated = (part) => (feed.failure || feed.isLate) && queryOf(part(page.params)) !== queryOf(part(params));
  const hasDetails = ['id', 'stamp'].every((key) => page.params[key] === params[key]) && !isOutdated((all) => all);
  const scope = status && [status.shim.id, status.partition.name];
  return [
    scope?.some((it) => it.length > MENU_LETTERS) && h('p.note', { key: 'scope' }, 'Shim ', name(scope[0]), ', partition ', name(scope[1])),
    h('div.stack', { key: 'view' }, isOutdated(listParams) ? loading() : view.render(data, page)),
    params.id && view.renderDetails && drawer(params, hasDetails ? view.renderDetails(details, page, data) : loading()),
  ];
}

function draw() {
  const tab = chosenTab();
  if (feed.loaded) tokensTried = 0;
  const [before, focused] = [root.querySelector('.drawer, form'), document.activeElement];
  document.documentElement.dataset.theme = theme;
  document.title = `${views[tab].title} · Allot`;
  patch(root, h('div', { id: 'page' }, header(), h('main', { key: tab, 'data-view': tab }, content())));
  root.style.setProperty('--top', `${root.firstChild.offsetHeight}px`);
  const after = root.querySelector('.drawer, form');
  if (after && after !== before) {
    if (!before?.contains(focused)) opener = focused;
    (after.token ?? after).focus();
  } else if (before && !after) {
    opener?.focus();
  }
}

function togglePause() {
  feed.paused = !feed.paused;
  feed.refresh();
}

function nextTheme() {
  const all = Object.keys(THEMES);
  theme = all[(all.indexOf(theme) + 1) % all.length];
  localStorage.theme = theme;
  draw();
}

addEventListener('keydown', (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const { params } = address();
  const tab = /^[1-9]$/.test(event.key) && tabs[event.key - 1];
  if (event.key === 'Escape' && params.id) visit(link(chosenTab(), listParams(params)));
  else if (event.target.matches('input, select')) return;
  else if (tab) visit(link(tab));
  else if (event.key === '/') (root.querySelector('.drawer [type=search]') ?? root.querySelector('[type=search]'))?.focus();
  else if (event.key === 'p') togglePause();
  else if (event.key === 't') nextTheme();
  else return;
  event.preventDefault();
});

// The second half of a double click must not land on what the first has opened.
let firstClickAt = '';
addEventListener('click', (event) => {
  const at = `${chosenTab()} ${!!event.target.closest('.drawer')}`;
  if (event.detail < 2) firstClickAt = at;
  if (at === firstClickAt) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

// A change of the fragment fires this too.
addEventListener('popstate', (event) => feed.refresh(event.state?.typed ? TYPING_MS : 0));
addEventListener('resize', draw);
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', draw);
if (address().view !== chosenTab()) history.replaceState(null, '', link(chosenTab(), address().params));
feed.refresh();
