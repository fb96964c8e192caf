// Asking the server. A token lasts as long as the browser's tab.

import { queryOf } from './address.js';
import { parse } from './format.js';

const TIMEOUT_MS = 30_000;

/** An error has a `status` if the server answered. @param {string} route @param {AbortSignal} cancel */
export async function get(route, query, cancel) {
  const url = new URL(`${route}?${queryOf(query)}`, location.origin + location.pathname);
  const headers = sessionStorage.token ? { authorization: `Bearer ${sessionStorage.token}` } : {};
  const signal = AbortSignal.any([cancel, AbortSignal.timeout(TIMEOUT_MS)]);
  const response = await fetch(url, { signal, headers, cache: 'no-store' });
  const text = await response.text();
  if (response.ok) return parse(text);
  const isJson = response.headers.get('content-type')?.includes('json');
  throw Object.assign(new Error((isJson ? JSON.parse(text).message : text).trim()), { status: response.status });
}

/** For `catch`: what does not exist becomes null. */
export function orNothing(error) {
  if (error.status === 404) return null;
  throw error;
}
