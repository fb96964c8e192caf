// Numbers as people read them.

/** @typedef {Record<string, number>} Amounts By resource, in wire units. */

const whole = new Intl.NumberFormat('en');
const rounded = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });
const BINARY = ['', 'Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'];

/** @param {number} number */
export const count = (number) => whole.format(number);

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

/** @param {string} resource @param {number} [value] */
export function amount(resource, value = 0) {
  const short = (number) => (Math.abs(number) < 100 ? rounded.format(number) : count(Math.round(number)));
  if (resource === 'vcore') return short(value / 1000);
  if (!/(memory|storage)$|^hugepages-/.test(resource)) return count(value);
  const power = Math.max(0, Math.floor(Math.log2(Math.abs(value)) / 10));
  return short(value / 1024 ** power) + BINARY[power];
}

/** @param {string} resource */
export const resourceName = (resource) => (resource === 'vcore' ? 'cores' : resource);

/** Cores and memory come first, then devices. @param {...Amounts} lists */
export function resourcesOf(...lists) {
  const rank = (name) => {
    if (name === 'vcore') return 0;
    if (name === 'memory') return 1;
    return /^(pods|ephemeral-storage|hugepages-.*|attachable-volumes-.*)$/.test(name) ? 3 : 2;
  };
  return [...new Set(lists.flatMap(Object.keys))].sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
}

/** Such as `4 cores, 16Gi, 2 gpu`. @param {Amounts} list */
export function amounts(list) {
  const unit = (name) => {
    if (name === 'memory') return '';
    return name === 'vcore' && list[name] === 1000 ? ' core' : ` ${resourceName(name).split('/').pop()}`;
  };
  return resourcesOf(list).filter((name) => list[name]).map((name) => amount(name, list[name]) + unit(name)).join(', ');
}

/** Such as `5m`. @param {number} milliseconds */
export function age(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'm']].find(([size]) => seconds >= 2 * size) ?? [1, 's'];
  return Math.floor(seconds / size) + unit;
}

/** @param {string} name Such as `gang_placed`. */
export const words = (name) => name.replaceAll('_', ' ');
