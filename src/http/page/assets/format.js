// Numbers as people read them.

/** @typedef {Record<string, number>} Amounts By resource, in wire units. */

const grouped = new Intl.NumberFormat('en');
const BINARY = ['', 'Ki', 'Mi', 'Gi', 'Ti', 'Pi', 'Ei'];

/** What is left of a GPU comes under the GPU's name with this ending. */
export const GPU_PART = /\.thousandths$/;

/**
 * Reads JSON, and gives each GPU resource one amount, with decimals.
 * Objects have no prototype, so that a resource or label may be called `constructor`.
 * @param {string} text
 */
export const parse = (text) => JSON.parse(text, (_, value) => {
  if (!value || typeof value !== 'object' || Array.isArray(value)) return value;
  Object.setPrototypeOf(value, null);
  for (const part of Object.keys(value).filter((key) => GPU_PART.test(key))) {
    const gpu = part.replace(GPU_PART, '');
    value[gpu] = Number(value[gpu] ?? 0) + value[part] / 1000;
    delete value[part];
  }
  return value;
});

/** With up to three decimals. @param {number} number */
export const count = (number) => grouped.format(number);

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

/** @param {string} resource */
export const isBytes = (resource) => /(memory|storage)$|^hugepages-/.test(resource);

/**
 * Only bytes are rounded, and never so far that they read the same as `other`.
 * @param {string} resource @param {number} [value] @param {number} [other]
 */
export function amount(resource, value = 0, other = value) {
  if (!isBytes(resource)) return count(resource === 'vcore' ? value / 1000 : value);
  const bytes = (number, digits) => {
    const power = Math.max(0, Math.floor(Math.log2(Math.abs(number)) / 10));
    const scaled = number / 1024 ** power;
    return Number(scaled.toPrecision(Math.max(digits, scaled < 1000 ? 3 : 4))) + BINARY[power];
  };
  let digits = 3;
  while (digits < 16 && value !== other && bytes(value, digits) === bytes(other, digits)) digits += 1;
  return bytes(value, digits);
}

/** Rounded down, as on the command line. @param {number} part @param {number} whole */
export function percent(part, whole) {
  // As a float, 100 times 0.29 is a little under 29.
  const rounded = whole > 0 ? Math.floor((100 * part) / whole + 1e-12) : 0;
  return rounded === 0 && part > 0 && whole > 0 ? '<1%' : `${count(rounded)}%`;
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

/** Such as `4 cores, 16Gi, 2 nvidia.com/gpu`. @param {Amounts} list */
export function amounts(list) {
  const unit = (name) => {
    if (name === 'memory') return '';
    return name === 'vcore' && list[name] === 1000 ? ' core' : ` ${resourceName(name)}`;
  };
  return resourcesOf(list).filter((name) => list[name]).map((name) => amount(name, list[name]) + unit(name)).join(', ');
}

/** Such as `5m`. @param {number} milliseconds */
export function age(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'm']].find(([size]) => seconds >= 2 * size) ?? [1, 's'];
  return Math.floor(seconds / size) + unit;
}

/** Such as `1h 20m` or `1.5s`. @param {number | null} seconds */
export function duration(seconds) {
  if (seconds == null) return '–';
  if (seconds > 0 && seconds < 1) return `${Number((seconds * 1000).toPrecision(3))}ms`;
  if (seconds < 59.95) return `${Number(seconds.toFixed(1))}s`;
  const whole = Math.round(seconds);
  const parts = [[Math.floor(whole / 86400), 'd'], [Math.floor(whole / 3600) % 24, 'h'], [Math.floor(whole / 60) % 60, 'm'], [whole % 60, 's']];
  const first = parts.findIndex(([number]) => number);
  return parts.slice(first, first + 2).filter(([number]) => number).map(([number, unit]) => count(number) + unit).join(' ');
}

/** @param {string} name Such as `gang_placed` or `rolled-back`. */
export const words = (name) => name.replace(/[_-]/g, ' ');
