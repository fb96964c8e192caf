// Building and updating elements. Strings only ever become text nodes.

/**
 * An element. `tag` may carry classes, as in `td.number`. An attribute that starts with `on`
 * is a handler, one that starts with `.` a property, and `key` names an item of a list.
 * @param {string} tag
 * @param {Record<string, any> | null} [attributes]
 * @param {...any} children Nodes, text and lists of them; null and false are left out.
 * @returns {HTMLElement}
 */
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split('.');
  const element = document.createElement(name);
  if (classes.length) element.className = classes.join(' ');
  element.given = {};
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key === 'key') element.key = value;
    else if (key === 'style') element.style.cssText = value;
    else if (key.startsWith('on')) element.given[key] = value;
    else if (key.startsWith('.')) element.given[key.slice(1)] = value;
    else if (value != null && value !== false) element.setAttribute(key, value === true ? '' : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false && child !== '') element.append(child);
  }
  Object.assign(element, element.given);
  return element;
}

/**
 * Makes `old` look like `fresh` in place, so that focus, selection and scrolling survive.
 * @param {Node} old
 * @param {Node} fresh
 */
export function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === 'style') old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  const properties = { ...fresh.given };
  // A custom element draws its own inside.
  if (!old.localName.includes('-')) patchChildren(old, [...fresh.childNodes]);
  for (const name of Object.keys(old.given ?? {})) {
    if (name.startsWith('on')) old[name] = null;
  }
  // Setting the same value again would move the caret.
  if (old.value === properties.value) delete properties.value;
  Object.assign(old, properties, { given: fresh.given });
}

/** @param {Element} parent @param {Node[]} fresh */
function patchChildren(parent, fresh) {
  const identity = (node) => `${node.nodeName} ${node.key ?? ''}`;
  const spare = new Map();
  for (const child of [...parent.childNodes].reverse()) {
    if (!spare.has(identity(child))) spare.set(identity(child), []);
    spare.get(identity(child)).push(child);
  }
  const wanted = fresh.map((child) => {
    const match = spare.get(identity(child))?.pop();
    if (match) patch(match, child);
    return match ?? child;
  });
  for (const unused of spare.values()) unused.forEach((child) => child.remove());
  // An element that moves loses the focus.
  const focused = document.activeElement;
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}
