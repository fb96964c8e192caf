// One square for each node, on a canvas: ten thousand elements would be slow.

import { h } from './dom.js';

const SHADES = ['heat0', 'heat1', 'heat2', 'heat3', 'heat4', 'heat5'];
const LARGEST = 44;

/** @typedef {[id: string, percent: number | null, drained: boolean, held: boolean]} Cell */

/** @param {Cell} cell */
function kind([, percent, drained]) {
  if (drained) return 'drained';
  if (percent === null) return 'absent';
  return percent > 100 ? 'over' : SHADES[percent === 100 ? 5 : Math.ceil(percent / 25)];
}

/** @param {Cell} cell */
const describe = ([id, percent, drained, held]) =>
  [percent === null ? 'none offered' : `${percent}% used`, drained && 'drained', held && 'room held', id].filter(Boolean).join(' · ');

customElements.define('heat-map', class extends HTMLElement {
  /** @type {Cell[]} */
  #cells = [];
  #cursor = 0;
  #columns = 1;
  #step = LARGEST;
  #canvas;
  #caption;
  #resizes = new ResizeObserver(() => this.#draw());
  /** The height that the squares shrink to fit. */
  room = 240;
  /** @type {(id: string) => void} */
  onpick = null;
  /** The id of the node whose details are open. */
  chosen = '';

  set cells(cells) {
    const at = this.#cells[this.#cursor]?.[0];
    this.#cursor = Math.max(0, cells.findIndex(([id]) => id === at));
    this.#cells = cells;
    if (this.isConnected) this.#draw();
  }

  connectedCallback() {
    if (!this.#canvas) this.#build();
    this.#resizes.observe(this);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  #build() {
    const pick = () => this.onpick(this.#cells[this.#cursor][0]);
    this.#canvas = h('canvas', {
      tabindex: 0, role: 'application', 'aria-label': 'Nodes. The arrow keys move, and Enter opens one.',
      onfocus: () => this.#draw(),
      onblur: () => this.#draw(),
      onpointerleave: () => this.#draw(),
      onpointermove: (event) => this.#move(this.#under(event)),
      onclick: (event) => this.#move(this.#under(event)) && pick(),
      onkeydown: (event) => {
        const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -this.#columns, ArrowDown: this.#columns };
        const to = { Home: 0, End: this.#cells.length - 1 }[event.key] ?? this.#cursor + steps[event.key];
        if (event.key === 'Enter') pick();
        else if (Number.isNaN(to)) return;
        else this.#move(to);
        event.preventDefault();
      },
    });
    this.#caption = h('p.caption', { 'aria-live': 'polite' });
    const entry = (text, kind) => h('span', null, h(`i.${kind}`), text);
    const legend = h('div.legend', null,
      h('span.ramp', null, 'idle', h('span', null, SHADES.map((shade) => h(`i.${shade}`))), 'full'),
      entry('over', 'over'), entry('drained', 'drained'), entry('held', 'held'), entry('has none', 'absent'));
    this.append(this.#canvas, h('footer', null, legend, this.#caption));
  }

  #under({ offsetX, offsetY }) {
    const column = Math.floor(offsetX / this.#step);
    return column < this.#columns ? Math.floor(offsetY / this.#step) * this.#columns + column : -1;
  }

  #move(to) {
    if (!this.#cells[to]) return false;
    if (to !== this.#cursor || !this.#caption.textContent) {
      this.#cursor = to;
      this.#draw();
    }
    return true;
  }

  #draw() {
    const cells = this.#cells;
    const width = this.clientWidth;
    if (!width) return;
    const columnsAt = (step) => Math.max(1, Math.floor(width / step));
    let step = LARGEST;
    while (step > 1 && Math.ceil(cells.length / columnsAt(step)) * step > this.room) step -= 1;
    const columns = columnsAt(step);
    const height = Math.ceil(cells.length / columns) * step;
    [this.#step, this.#columns] = [step, columns];

    const canvas = this.#canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    canvas.style.height = `${height}px`;
    const pen = canvas.getContext('2d');
    pen.scale(devicePixelRatio, devicePixelRatio);
    // The legend has the colours of the present theme.
    const swatches = [...this.querySelectorAll('i')].map((swatch) => [swatch.className, getComputedStyle(swatch)]);
    const fills = new Map(swatches.map(([kind, style]) => [kind, style.backgroundColor]));
    const inks = new Map(swatches.map(([kind, style]) => [kind, style.color]));
    const size = step < 4 ? step : step - Math.max(1, Math.round(step / 9));
    const corner = (index) => [(index % columns) * step, Math.floor(index / columns) * step];
    const square = (x, y, side, colour) => {
      pen.fillStyle = colour;
      if (side < 8) return pen.fillRect(x, y, side, side);
      pen.beginPath();
      pen.roundRect(x, y, side, side, side / 6);
      return pen.fill();
    };
    Object.assign(pen, { font: `500 11px ${getComputedStyle(this).fontFamily}`, textAlign: 'center', textBaseline: 'middle' });
    cells.forEach((cell, index) => {
      const [x, y] = corner(index);
      const [, percent, , held] = cell;
      square(x, y, size, fills.get(kind(cell)));
      if (held) square(x + size * 0.66, y, Math.max(2, size * 0.34), fills.get('held'));
      if (size >= 32 && percent !== null) {
        pen.fillStyle = inks.get(kind(cell));
        pen.fillText(`${Math.min(percent, 999)}%`, x + size / 2, y + size / 2 + 1);
      }
    });

    const pointed = canvas.matches(':hover, :focus') && cells[this.#cursor];
    const caption = pointed ? describe(pointed) : '';
    if (this.#caption.textContent !== caption) this.#caption.textContent = caption;
    const present = new Set(cells.flatMap((cell) => (cell[3] ? [kind(cell), 'held'] : kind(cell))));
    for (const swatch of this.querySelectorAll('.legend > span > i')) swatch.parentNode.hidden = !present.has(swatch.className);
    const marked = [pointed ? this.#cursor : -1, cells.findIndex(([id]) => id === this.chosen)];
    for (const index of marked.filter((index) => index >= 0)) {
      const [x, y] = corner(index);
      pen.beginPath();
      const ring = Math.max(size - 2, 10);
      pen.roundRect(x + (size - ring) / 2, y + (size - ring) / 2, ring, ring, ring / 6);
      // Two rings, so that one of them stands out against any shade.
      for (const [strokeStyle, lineWidth] of [[fills.get('absent'), 5], [getComputedStyle(this).color, 2]]) {
        Object.assign(pen, { strokeStyle, lineWidth }).stroke();
      }
    }
  }
});

/** @param {Cell[]} cells @param {number} room @param {(id: string) => void} onpick @param {string} [chosen] */
export const heatMap = (cells, room, onpick, chosen) => h('heat-map', { '.room': room, onpick, '.chosen': chosen, '.cells': cells });
