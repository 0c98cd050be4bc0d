// The world, with a marker for each region and an arrow to wherever its checkpoints are copied.

import { h, patch, svg } from "./dom.js";
import { count, plural } from "./format.js";
import { LAND } from "./land.js";
import { HEIGHT, project, WEST, WIDTH } from "./projection.js";
import { link } from "./route.js";

/** @typedef {[x: number, y: number]} Spot */

// The room that a label needs, in pixels.
const LABEL = { width: 104, height: 28 };

/**
 * @param {API.Region} region
 * @returns {[import("./widgets.js").Tone, string]}
 */
export function healthOf(region) {
  if (!region.answered) return ["bad", "Down"];
  return region.problem ? ["warn", "Degraded"] : ["good", "Healthy"];
}

/**
 * @param {API.Region[]} regions
 * @param {string} name
 */
export const isAnswering = (regions, name) => regions.some((region) => region.name === name && region.answered);

/**
 * @param {API.Region} region
 * @returns {Spot}
 */
function spotOf({ latitude, longitude }) {
  const [x, y] = project(latitude, longitude < WEST ? longitude + 360 : longitude);
  return [x, Math.min(Math.max(y, 10), HEIGHT - 40)];
}

/** @param {Spot} spot */
const placed = ([x, y]) => `left:${((100 * x) / WIDTH).toFixed(2)}%;top:${((100 * y) / HEIGHT).toFixed(2)}%`;

export class WorldMap {
  #marks = svg("g");
  #labels = h("div");
  /** @type {API.Region[]} */
  #regions = [];

  constructor() {
    const land = svg("path", { class: "land", d: LAND });
    this.element = h(
      "div",
      { class: "map" },
      svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, "aria-hidden": "true" }, land, this.#marks),
      this.#labels,
    );
    new ResizeObserver(() => this.show(this.#regions)).observe(this.element);
  }

  /** @param {API.Region[]} regions */
  show(regions) {
    this.#regions = regions;
    const unit = WIDTH / (this.element.clientWidth || WIDTH); // a pixel, in the map's terms
    const most = Math.max(10, ...regions.map((r) => r.running));
    const radiusOf = (/** @type {API.Region} */ r) => (r.running ? 9 + 15 * Math.sqrt(r.running / most) : 8) * Math.sqrt(unit);
    const copies = regions.flatMap((from) =>
      regions.filter((to) => to.answered && from.standbys?.[to.name]).map((to) => ({ from, to, ...arrow(spotOf(from), spotOf(to), unit) })),
    );
    patch(
      this.#marks,
      copies.map(({ from, to, line, head }) =>
        svg(
          "g",
          { class: "copy", "data-key": `${from.name} ${to.name}` },
          svg("path", { class: "line", d: line }),
          svg("path", { class: "head", d: head }),
        ),
      ),
      regions.map((region) => {
        const [cx, cy] = spotOf(region);
        return svg(
          "g",
          { class: `marker ${healthOf(region)[0]}`, "data-key": region.name },
          svg("circle", { class: "halo", cx, cy, r: radiusOf(region) }),
          svg("circle", { class: "core", cx, cy, r: 5 * unit }),
        );
      }),
    );

    /** @type {Spot[]} */
    const taken = [];
    patch(
      this.#labels,
      copies.map(({ from, to, middle }) => {
        const n = from.standbys?.[to.name] ?? 0;
        const title = `${plural(n, "durable sandbox", "durable sandboxes")} of ${from.name} can come back in ${to.name}`;
        return h("span", { class: "copies", style: placed(middle), title }, count(n));
      }),
      regions.map((region) => {
        let [x, y] = spotOf(region);
        y += radiusOf(region) + 3 * unit;
        const clashes = (/** @type {Spot} */ other) =>
          Math.abs(other[0] - x) < LABEL.width * unit && Math.abs(other[1] - y) < LABEL.height * unit;
        while (taken.some(clashes)) y += 4 * unit;
        taken.push([x, y]);
        const [tone, health] = healthOf(region);
        const gist = region.unreachable > 0 ? `${count(region.unreachable)} unreachable` : `${count(region.running)} running`;
        const summary = region.answered ? gist : "down";
        return h(
          "a",
          {
            class: `label ${tone}`,
            style: placed([x, y]),
            href: link(["sandboxes"], { region: region.name }),
            "aria-label": `${region.name}: ${health}, ${summary}`,
            "data-key": region.name,
          },
          h("b", {}, region.name),
          h("span", {}, summary),
        );
      }),
    );
  }
}

/**
 * Bends further on the way east, so that two in opposite directions stay apart.
 * @param {Spot} from
 * @param {Spot} to
 * @param {number} unit
 */
function arrow([x1, y1], [x2, y2], unit) {
  const bend = x2 > x1 ? 0.24 : -0.1;
  const [cx, cy] = [(x1 + x2) / 2 + bend * (y2 - y1), (y1 + y2) / 2 - bend * (x2 - x1)];
  /** @type {(t: number) => Spot} */
  const at = (t) => [(1 - t) ** 2 * x1 + 2 * t * (1 - t) * cx + t ** 2 * x2, (1 - t) ** 2 * y1 + 2 * t * (1 - t) * cy + t ** 2 * y2];
  const [[x, y], [nextX, nextY]] = [at(0.72), at(0.73)];
  const heading = Math.atan2(nextY - y, nextX - x);
  const corner = (/** @type {number} */ turn) => `${x + 6 * unit * Math.cos(heading + turn)} ${y + 6 * unit * Math.sin(heading + turn)}`;
  return { line: `M${x1} ${y1}Q${cx} ${cy} ${x2} ${y2}`, head: `M${corner(0)}L${corner(2.3)}L${corner(-2.3)}z`, middle: at(0.45) };
}
