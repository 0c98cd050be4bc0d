// A line chart. Its legend has the present values, or those under the pointer or the arrow keys.

import { h, patch, svg } from "./dom.js";
import { UNKNOWN } from "./format.js";

/**
 * @typedef {[x: number, y: number | null]} Point its y is null where nothing is known
 *
 * @typedef {object} Series
 * @property {string} name
 * @property {string} colour
 * @property {Point[]} points
 * @property {number | null} [present] is null if it is not known, and left out if the chart is of the past
 *
 * @typedef {object} Plot
 * @property {Series[]} series
 * @property {number} from
 * @property {number} to
 * @property {string} [empty] is shown if there are no points
 * @property {{from: number, to: number, label: string}} [band] is shaded
 *
 * @typedef {object} Axes
 * @property {(x: number) => string} x
 * @property {(y: number) => string} y
 * @property {"binary" | "whole"} [steps] what the grid's lines keep to
 * @property {number} [least] the top of the grid, unless a point is higher
 */

const HEIGHT = 156;
const MARGIN = { left: 58, right: 8, top: 8, bottom: 22 };

/** @param {number} i */
export const seriesColour = (i) => `var(--series-${i % 6})`;

/**
 * Returns the least round number that is not below n.
 * @param {number} n
 * @param {Axes["steps"]} steps
 */
function roundUp(n, steps) {
  if (steps === "binary") return 2 ** Math.ceil(Math.log2(n));
  const decade = 10 ** Math.floor(Math.log10(steps === "whole" ? Math.max(n, 1) : n));
  return decade * ([1, 2, 3, 4, 5].find((m) => m * decade >= n) ?? 10);
}

export class Chart {
  #axes;
  #canvas;
  #legend = h("div", { class: "legend" });
  #cursorLabel = h("span", { class: "muted" });
  /** @type {Plot} */
  #plot = { series: [], from: 0, to: 1, empty: "Loading…" };
  /** @type {number | undefined} */
  #cursor;

  /**
   * @param {string} title
   * @param {Axes} axes
   */
  constructor(title, axes) {
    this.#axes = axes;
    this.#canvas = svg("svg", { height: HEIGHT, tabindex: 0, role: "img", "aria-label": `${title}. The arrow keys read its values.` });
    this.element = h("figure", { class: "card chart" }, h("figcaption", {}, title, this.#cursorLabel), this.#canvas, this.#legend);
    new ResizeObserver(() => this.#draw()).observe(this.#canvas);

    this.element.addEventListener("pointermove", (event) => {
      const { left, width } = this.#canvas.getBoundingClientRect();
      const { from, to } = this.#plot;
      const x = from + ((to - from) * (event.clientX - left - MARGIN.left)) / (width - MARGIN.left - MARGIN.right);
      this.#pointAt(this.#xs().sort((a, b) => Math.abs(a - x) - Math.abs(b - x))[0]);
    });
    this.element.addEventListener("keydown", (event) => {
      const [xs, cursor] = [this.#xs(), this.#cursor ?? Infinity];
      if (event.key === "ArrowLeft") this.#pointAt(xs.findLast((x) => x < cursor) ?? xs[0]);
      if (event.key === "ArrowRight") this.#pointAt(xs.find((x) => x > cursor));
    });
    for (const type of ["pointerleave", "focusout"]) this.element.addEventListener(type, () => this.#pointAt(undefined));
  }

  /** @param {Plot} plot */
  show(plot) {
    const series = plot.series.map((s) => ({ ...s, points: s.points.filter(([x]) => x >= plot.from && x <= plot.to) }));
    this.#plot = { ...plot, series };
    this.#draw();
  }

  #xs() {
    const known = this.#plot.series.flatMap((s) => s.points.filter(([, y]) => y !== null));
    return [...new Set(known.map(([x]) => x))].sort((a, b) => a - b);
  }

  /** @param {number | undefined} x */
  #pointAt(x) {
    this.#cursor = x;
    this.#draw();
  }

  #draw() {
    const [{ series, from, to, band, empty }, axes, cursor] = [this.#plot, this.#axes, this.#cursor];
    const [left, right, bottom] = [MARGIN.left, this.#canvas.clientWidth - MARGIN.right, HEIGHT - MARGIN.bottom];
    if (right <= left) return; // it is not on the page yet
    const highest = Math.max(axes.least ?? 1, ...series.flatMap((s) => s.points.map(([, y]) => y ?? 0)));
    const top = 2 * roundUp(highest / 2, axes.steps);
    const px = (/** @type {number} */ x) => left + ((right - left) * (x - from)) / (to - from || 1);
    const py = (/** @type {number} */ y) => bottom - ((bottom - MARGIN.top) * y) / top;
    const hasPoints = this.#xs().length > 0;

    patch(
      this.#canvas,
      band && [
        svg("rect", {
          class: "band",
          x: px(band.from),
          y: MARGIN.top,
          width: Math.max(0, px(band.to) - px(band.from)),
          height: bottom - MARGIN.top,
        }),
        svg("text", { x: px(band.from) + 6, y: MARGIN.top + 14 }, band.label),
      ],
      (hasPoints ? [0, top / 2, top] : [0]).flatMap((y) => [
        svg("line", { class: "grid", x1: left, x2: right, y1: py(y), y2: py(y) }),
        hasPoints && svg("text", { x: left - 8, y: py(y) + 4, "text-anchor": "end" }, axes.y(y)),
      ]),
      hasPoints
        ? [
            svg("text", { x: left, y: HEIGHT - 4 }, axes.x(from)),
            right - left > 260 && svg("text", { x: (left + right) / 2, y: HEIGHT - 4, "text-anchor": "middle" }, axes.x((from + to) / 2)),
            svg("text", { x: right, y: HEIGHT - 4, "text-anchor": "end" }, axes.x(to)),
          ]
        : svg("text", { class: "none", x: (left + right) / 2, y: HEIGHT / 2, "text-anchor": "middle" }, empty ?? "Nothing yet"),
      cursor !== undefined && svg("line", { class: "cursor", x1: px(cursor), x2: px(cursor), y1: MARGIN.top, y2: bottom }),
      series.flatMap((s) => {
        const { lines, dots } = trace(s.points, (x, y) => `${px(x).toFixed(1)} ${py(y).toFixed(1)}`);
        return [
          svg("path", { class: "line", d: lines, style: `stroke:${s.colour}` }),
          svg("path", { class: "dots", d: dots, style: `stroke:${s.colour}` }),
        ];
      }),
    );
    patch(this.#cursorLabel, cursor !== undefined && axes.x(cursor));
    patch(
      this.#legend,
      series.map(({ name, colour, points, present }) => {
        const y = cursor === undefined ? present : (points.find(([x]) => x === cursor)?.[1] ?? null);
        const value = y !== undefined && h("b", {}, y === null ? UNKNOWN : axes.y(y));
        return h("span", {}, h("i", { style: `background:${colour}` }), name, value);
      }),
    );
  }
}

/**
 * Returns two SVG paths: lines that break where nothing is known, and the points that stand alone.
 * @param {Point[]} points
 * @param {(x: number, y: number) => string} place
 */
function trace(points, place) {
  let [lines, dots] = ["", ""];
  points.forEach(([x, y], i) => {
    if (y === null) return;
    if (points[i - 1]?.[1] != null) lines += `L${place(x, y)}`;
    else if (points[i + 1]?.[1] != null) lines += `M${place(x, y)}`;
    else dots += `M${place(x, y)}h0`;
  });
  return { lines, dots };
}
