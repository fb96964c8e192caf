// The address holds all that is chosen, so that a link can be shared and Back undoes a step.

/** @typedef {Record<string, string>} Params Those of a list within another start with its name and a dot. */

/** @param {Record<string, any>} params Those without a value are left out. */
export const queryOf = (params) => String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));

/** @param {string} view @param {Params} [params] */
export function link(view, params = {}) {
  const query = queryOf(params);
  return `#${view}${query && '?'}${query}`;
}

/** @returns {{ view: string, params: Params }} */
export function address() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * Goes to an address of this page, and tells those who listen for `popstate`.
 * @param {string} to
 * @param {string} [typed] The parameter that is being typed. All its letters are one step.
 */
export function visit(to, typed) {
  if (new URL(to, location.href).href === location.href) return;
  if (typed && history.state?.typed === typed) history.replaceState({ typed }, '', to);
  else history.pushState({ typed }, '', to);
  dispatchEvent(new PopStateEvent('popstate', { state: history.state }));
}

/** @param {Params} changes @param {string} [typed] */
export function change(changes, typed) {
  const { view, params } = address();
  visit(link(view, { ...params, ...changes }), typed);
}

/** Without those of the details. @param {Params} params */
export const listParams = (params) =>
  Object.fromEntries(Object.entries(params).filter(([key]) => !/^id$|^stamp$|\./.test(key)));

/** The details of one thing. Within its own view, the list stays as it is. */
export function linkTo(view, id, stamp = '') {
  const here = address();
  return link(view, { ...(here.view === view && listParams(here.params)), id, stamp });
}
