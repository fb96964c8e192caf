// Amounts over time, as steps. uPlot draws them.

import { h } from './dom.js';
import { amount, duration, isBytes } from './format.js';

const CHART_HEIGHT = 150;
const DECIMAL_STEPS = [...Array(19).keys()].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
const BINARY_STEPS = [...Array(64).keys()].map((power) => 2 ** power);
const TIME_STEPS = [0.001, 0.01, 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200,
  ...DECIMAL_STEPS.slice(0, 12).map((days) => days * 86_400)];

/**
 * @typedef {object} Figure
 * @property {number[]} times In seconds. A value holds from its time until the next.
 * @property {{ label: string, kind: string, values: number[], summary: string }[]} lines
 *   `kind` is the class of its swatch; the summary stands there while nothing is pointed at.
 * @property {string} [resource] What the values are amounts of. Otherwise they are counts.
 * @property {boolean} [isClock] Whether the times are Unix times, and not lengths.
 * @property {number} [top] The least that the scale reaches, to share it with other charts.
 * @property {number} [end] The same for the time.
 */

const DRAWN_AS = { used: { fill: true }, mark: { dash: [5, 4] } };

customElements.define('time-chart', class extends HTMLElement {
  /** @type {Figure} */
  #figure;
  #plot;
  #look;
  /** The step that is pointed at. */
  #index = null;
  #resizes = new ResizeObserver(() => this.#draw());

  set figure(figure) {
    this.#figure = figure;
    if (this.isConnected) this.#draw();
  }

  connectedCallback() {
    this.#resizes.observe(this);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    this.#plot?.destroy();
    this.#look = null;
  }

  #draw() {
    if (!this.clientWidth) return;
    const { times, lines, resource } = this.#figure;
    const data = [times, ...lines.map((line) => line.values)];
    const look = [this.clientWidth, getComputedStyle(this).color, resource, lines.map((line) => line.label)].join();
    if (look === this.#look) {
      this.#plot.setData(data);
    } else {
      this.#look = look;
      this.#plot?.destroy();
      const area = h('div', { tabindex: 0, role: 'application', 'aria-label': 'Chart. The arrow keys move through time.', onkeydown: (event) => this.#step(event) });
      const entries = lines.map(({ kind, label }) => h('span', null, h(`i.${kind}`), label, h('b')));
      this.replaceChildren(area, h('div.legend', null, entries, h('time')));
      this.#plot = new uPlot(this.#options(), data, area);
    }
    this.#describe(this.#index);
  }

  #step(event) {
    const { times } = this.#figure;
    const at = this.#index ?? times.length;
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: times.length - 1 }[event.key];
    if (times[to] === undefined) return;
    event.preventDefault();
    // A little into the step, which rounding could otherwise miss.
    this.#plot.setCursor({ left: this.#plot.valToPos(times[to], 'x') + 0.01, top: 0 });
  }

  #describe(index) {
    this.#index = index;
    const { times, lines, resource = '', isClock } = this.#figure;
    const isPointed = times[index] !== undefined;
    this.querySelectorAll('.legend b').forEach((text, line) => {
      text.textContent = isPointed ? amount(resource, lines[line].values[index]) : lines[line].summary;
    });
    const time = () => (isClock ? new Date(times[index] * 1000).toLocaleTimeString() : duration(times[index]));
    this.querySelector('time').textContent = isPointed ? `from ${time()}` : '';
  }

  #options() {
    const { lines, resource = '', isClock } = this.#figure;
    // The legend has the colours of the present theme.
    const swatches = [...this.querySelectorAll('i')].map((swatch) => getComputedStyle(swatch).color);
    const { color, borderColor, fontFamily } = getComputedStyle(this);
    const axis = { stroke: color, font: `11px ${fontFamily}`, grid: { stroke: borderColor, width: 1 }, ticks: { show: false } };
    const clock = (time, step) => new Date(time * 1000).toLocaleTimeString([], { timeStyle: step < 60 ? 'medium' : 'short' });
    const line = ({ kind }, index) => ({
      stroke: swatches[index], width: 1.5, dash: DRAWN_AS[kind]?.dash, points: { show: false }, paths: uPlot.paths.stepped({ align: 1 }),
      fill: DRAWN_AS[kind]?.fill && swatches[index].replace('rgb', 'rgba').replace(')', ', 0.22)'),
    });
    const stepAt = (plot, left) => plot.data[0].findLastIndex((start) => start <= plot.posToVal(left, 'x'));
    return {
      width: this.clientWidth, height: CHART_HEIGHT, padding: [8, 28, 0, 0], legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false } },
      hooks: { setCursor: [(plot) => this.#describe(plot.cursor.left >= 0 ? stepAt(plot, plot.cursor.left) : null)] },
      series: [{}, ...lines.map(line)],
      scales: {
        x: { time: !!isClock, range: (_, first, last) => [first, Math.max(last, first + 0.001, this.#figure.end ?? 0)] },
        y: { range: (_, __, most) => [0, 1.04 * Math.max(most, this.#figure.top ?? 0, 1)] },
      },
      axes: [
        { ...axis, size: 24, space: 90, ...(!isClock && { incrs: TIME_STEPS }), values: (_, ticks, __, ___, step) => ticks.map((it) => (isClock ? clock(it, step) : duration(it))) },
        {
          ...axis, space: 26, incrs: isBytes(resource) ? BINARY_STEPS : DECIMAL_STEPS,
          values: (_, ticks) => ticks.map((it) => amount(resource, it)),
          size: (_, labels) => 14 + 7 * Math.max(3, ...(labels ?? []).map((label) => label.length)),
        },
      ],
    };
  }
});

/** @param {any} caption @param {Figure} figure */
export const chart = (caption, figure) => h('figure', null, h('figcaption', null, caption), h('time-chart', { '.figure': figure }));
