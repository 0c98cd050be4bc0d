// The first view: the regions, and how they have been doing.

import * as api from "./api.js";
import { Chart, seriesColour } from "./chart.js";
import { h, patch } from "./dom.js";
import { clock, count, mebibytes, milliseconds, now, plural, sentence } from "./format.js";
import { follow, turns } from "./live.js";
import { lossCards } from "./losses.js";
import { healthOf, WorldMap } from "./map.js";
import { link } from "./route.js";
import { badge, card, empty, meter, muted, select, stats, table, theirs } from "./widgets.js";

/** @param {import("./route.js").View} view */
export function showOverview({ root, signal, overview }) {
  const [totals, regions, losses, nodes] = [h("div"), h("ul", { class: "regions" }), h("div"), h("div")];
  const map = new WorldMap();
  const key = h(
    "div",
    { class: "legend" },
    h("span", {}, h("i", { class: "halo" }), "Sandboxes run here"),
    h("span", {}, h("i", { class: "copy" }), "Checkpoints go to a standby"),
    h("span", { class: "credit" }, "Made with Natural Earth"),
  );
  root.append(
    h("h1", { class: "unseen" }, "Overview"),
    totals,
    h("section", { class: "card world", "aria-label": "Regions" }, h("div", {}, map.element, key), regions),
    losses,
    ...trendCharts(signal, Boolean(overview.value.tenant)),
    nodes,
  );
  overview.watch(signal, (seen) => {
    map.show(seen.regions);
    patch(totals, totalsOf(seen));
    const none = seen.tenant ? "This tenant may use none. Ask the operator." : "One appears here once its schedulers run.";
    patch(regions, seen.regions.length ? seen.regions.map(regionItem) : h("li", {}, empty("No regions", none)));
    patch(losses, lossCards(seen.regions));
    patch(nodes, !seen.tenant && nodeTable(seen.regions));
  });
}

/** @param {API.Overview} overview */
function totalsOf({ regions, tenant }) {
  const sum = (/** @type {(region: API.Region) => number} */ of) => regions.reduce((total, region) => total + of(region), 0);
  const ailing = regions.filter((region) => healthOf(region)[0] !== "good").map((region) => region.name);
  const [durable, copied] = [sum((r) => r.durable), sum((r) => Object.values(r.standbys ?? {}).reduce((a, b) => a + b, 0))];
  const memory = sum((r) => r.memoryMB);
  return stats([
    ["Healthy regions", `${regions.length - ailing.length} of ${regions.length}`, ailing.length > 0 && `not ${ailing.join(", ")}`],
    ["Running sandboxes", count(sum((r) => r.running)), `${count(sum((r) => r.paused))} paused`],
    ["Durable", count(durable), durable > 0 && `${count(copied)} with a standby`],
    [tenant ? "Memory allotted" : "Memory in use", mebibytes(sum((r) => r.usedMemoryMB)), memory > 0 && `of ${mebibytes(memory)}`],
  ]);
}

/** @param {API.Region} region */
function regionItem(region) {
  const standbys = Object.entries(region.standbys ?? {}).map(([name, n]) => `${count(n)} to ${name}`);
  const counts = [
    `${count(region.running)} running`,
    region.paused && `${count(region.paused)} paused`,
    region.durable && `${count(region.durable)} durable`,
  ];
  return h(
    "li",
    { "data-key": region.name },
    h("div", { class: "row" }, h("a", { href: link(["sandboxes"], { region: region.name }) }, region.name), badge(...healthOf(region))),
    region.problem && h("p", { class: `problem ${healthOf(region)[0]}` }, theirs(sentence(region.problem))),
    region.answered && [
      h(
        "div",
        { class: "row" },
        counts.filter(Boolean).join(" · "),
        h("span", { class: "muted", title: "Round trip from this gateway" }, milliseconds(region.roundTripMs)),
      ),
      standbys.length > 0 && h("div", { class: "muted" }, `Replicates ${standbys.join(", ")}`),
      region.memoryMB > 0 &&
        h(
          "div",
          { class: "row" },
          meter(region.usedMemoryMB, region.memoryMB),
          muted(`${mebibytes(region.usedMemoryMB)} of ${mebibytes(region.memoryMB)}`),
        ),
    ],
  );
}

/** @param {API.Region[]} regions */
function nodeTable(regions) {
  const rows = regions.flatMap((region) => (region.nodes ?? []).map((node) => ({ ...node, region: region.name })));
  if (rows.length === 0) return card("Nodes", empty("No nodes are known", "One appears here once it has joined a region that answers."));
  return card(
    plural(rows.length, "node"),
    table(rows, (node) => `${node.region} ${node.name}`, [
      ["Node", (node) => theirs(node.name)],
      ["Region", (node) => node.region],
      [
        "State",
        (node) => (node.problem ? h("span", { class: "problem warn" }, theirs(sentence(node.problem))) : badge("good", "Ready")),
        "wrap",
      ],
      ["Runtime", (node) => node.runtime],
      ["Sandboxes", (node) => count(node.sandboxes), "number"],
      ["Warm", (node) => count(node.warm), "number"],
      ["Memory", (node) => `${mebibytes(node.usedMemoryMB)} of ${mebibytes(node.memoryMB)}`, "number"],
    ]),
  );
}

/**
 * @param {AbortSignal} signal
 * @param {boolean} forTenant
 */
function trendCharts(signal, forTenant) {
  /** @type {[Chart, (point: API.TrendPoint) => number | null][]} */
  const charts = [
    [new Chart("Running sandboxes", { x: clock, y: count, steps: "whole" }), (p) => (p.answered ? p.running : null)],
    [
      new Chart(forTenant ? "Memory allotted" : "Memory in use", { x: clock, y: mebibytes, steps: "binary", least: 64 }),
      (p) => (p.answered ? p.usedMemoryMB : null),
    ],
    [new Chart("Time to create, median", { x: clock, y: milliseconds }), (p) => (p.creates ? p.createP50Ms : null)],
    [new Chart("Time to create, 95th percentile", { x: clock, y: milliseconds }), (p) => (p.creates ? p.createP95Ms : null)],
  ];
  const period = select("Period", [
    ["5", "Last 5 minutes"],
    ["15", "Last 15 minutes"],
    ["60", "Last hour"],
  ]);
  const nextTurn = turns(signal);
  const start = () => {
    const minutes = Number(period.value);
    /** @param {import("./live.js").Live<API.Trends>} live */
    const show = ({ data, error }) => {
      const regions = Object.entries(data?.regions ?? {});
      const empty = data ? "None in this period" : error ? "Not available" : "Loading…";
      // A gateway that has just started has less than the period to show.
      const to = now() / 1000;
      const from = Math.max(to - 60 * minutes, Math.min(to - 60, ...regions.map(([, points]) => points[0]?.unix ?? to)));
      for (const [chart, read] of charts) {
        const series = regions.map(([name, points], i) => ({
          name,
          colour: seriesColour(i),
          points: points.map((p) => /** @type {import("./chart.js").Point} */ ([p.unix, read(p)])),
        }));
        chart.show({ series, from, to, empty });
      }
    };
    follow(nextTurn(), () => api.trends(minutes), show, 5000);
  };
  period.addEventListener("change", start);
  start();
  return [
    h("div", { class: "heading" }, h("h2", {}, "Capacity and latency ", muted("as this gateway sees them")), period),
    h(
      "div",
      { class: "charts" },
      charts.map(([chart]) => chart.element),
    ),
  ];
}
