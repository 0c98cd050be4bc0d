// The first view: the regions, and how they have been doing.

import * as api from "./api.js";
import { Chart, seriesColour } from "./chart.js";
import { h, patch } from "./dom.js";
import { clock, count, mebibytes, milliseconds, now, plural, sentence, UNKNOWN } from "./format.js";
import { follow, Shared, turns } from "./live.js";
import { lossCards } from "./losses.js";
import { healthOf, isAnswering, WorldMap } from "./map.js";
import { link } from "./route.js";
import { badge, card, empty, meter, muted, notice, select, stats, table, theirs } from "./widgets.js";

const NO_POINT = { unix: 0, creates: 0, createP50Ms: 0, createP95Ms: 0 };

/** @param {import("./route.js").View} view */
export function showOverview(view) {
  const { root, signal, overview } = view;
  const [totals, regions, losses, nodes] = [h("div"), h("ul", { class: "regions" }), h("div", { class: "stack" }), h("div")];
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
    ...trendCharts(view),
    nodes,
  );
  overview.watch(signal, (seen) => {
    map.show(seen.regions);
    patch(totals, totalsOf(seen));
    const none = seen.tenant ? "This tenant may use none. Ask the operator." : "One appears here once its schedulers run.";
    patch(
      regions,
      seen.regions.length ? seen.regions.map((region) => regionItem(region, seen.regions)) : h("li", {}, empty("No regions", none)),
    );
    patch(losses, lossCards(seen.regions));
    patch(nodes, !seen.tenant && nodeTable(seen.regions));
  });
}

/** @param {API.Overview} overview */
function totalsOf({ regions, tenant }) {
  const sum = (/** @type {(region: API.Region) => number} */ of) => regions.reduce((total, region) => total + of(region), 0);
  const ailing = regions.filter((region) => healthOf(region)[0] !== "good").map((region) => region.name);
  const silent = regions.filter((region) => !region.answered).map((region) => region.name);
  const isKnown = silent.length === 0 || silent.length < regions.length;
  /** @type {(label: string, value: string, ...details: (string | false)[]) => [string, string, string]} */
  const total = (label, value, ...details) => {
    if (!isKnown) return [label, UNKNOWN, "no region answers"];
    return [label, value, [...details, silent.length > 0 && `without ${silent.join(", ")}`].filter(Boolean).join(" · ")];
  };
  const [durable, unreachable, memory] = [sum((r) => r.durable), sum((r) => r.unreachable), sum((r) => r.memoryMB)];
  const standbys = regions.flatMap((region) => Object.entries(region.standbys ?? {}));
  const copied = standbys.reduce((n, [name, copies]) => (isAnswering(regions, name) ? n + copies : n), 0);
  return stats([
    ["Healthy regions", `${regions.length - ailing.length} of ${regions.length}`, ailing.length > 0 && `not ${ailing.join(", ")}`],
    total(
      "Running sandboxes",
      count(sum((r) => r.running)),
      unreachable > 0 && `${count(unreachable)} unreachable`,
      `${count(sum((r) => r.paused))} paused`,
    ),
    total("Durable", count(durable), durable > 0 && `${count(copied)} with a standby`),
    total(
      tenant ? "Memory allotted" : "Memory in use",
      tenant || memory > 0 ? mebibytes(sum((r) => r.usedMemoryMB)) : UNKNOWN,
      memory > 0 && `of ${mebibytes(memory)}`,
      regions.some((r) => r.answered && r.nodes?.some((node) => node.status !== "reachable")) && "on reachable nodes",
    ),
  ]);
}

/**
 * @param {API.Region} region
 * @param {API.Region[]} all
 */
function regionItem(region, all) {
  const standbys = Object.entries(region.standbys ?? {}).map(
    ([name, n]) => `${count(n)} to ${name}${isAnswering(all, name) ? "" : " (down)"}`,
  );
  const counts = [
    `${count(region.running)} running`,
    region.unreachable && `${count(region.unreachable)} unreachable`,
    region.paused && `${count(region.paused)} paused`,
    region.durable && `${count(region.durable)} durable`,
  ];
  return h(
    "li",
    { "data-key": region.name },
    h("div", { class: "row" }, h("a", { href: link(["sandboxes"], { region: region.name }) }, region.name), badge(...healthOf(region))),
    region.problem && h("p", { class: `problem ${healthOf(region)[0]}` }, theirs(sentence(region.problem))),
    region.barred && h("p", { class: "muted" }, "This tenant may start no more sandboxes here."),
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

/** @param {API.Node} node */
function nodeState({ status, problem }) {
  if (status === "unknown") return badge("idle", "Unknown");
  if (status === "unreachable") return badge("bad", "Unreachable");
  return problem ? h("span", { class: "problem warn" }, theirs(sentence(problem))) : badge("good", "Ready");
}

/** @param {API.Region[]} regions */
function nodeTable(regions) {
  const rows = regions.flatMap((region) => (region.nodes ?? []).map((node) => ({ ...node, region: region.name })));
  const unseen = regions.filter((region) => !region.answered && !region.nodes).map((region) => region.name);
  const missing = unseen.length > 0 && notice("warn", `The nodes of ${unseen.join(", ")} are unknown: this gateway has not seen them.`);
  if (rows.length === 0) return card("Nodes", missing || empty("No nodes yet", "One appears here once it has joined a region."));
  /** @type {(show: (node: API.Node) => string) => (node: API.Node) => string} */
  const ifReachable = (show) => (node) => (node.status === "reachable" ? show(node) : UNKNOWN);
  return card(
    plural(rows.length, "node"),
    missing,
    table(rows, (node) => `${node.region} ${node.name}`, [
      ["Node", (node) => theirs(node.name)],
      ["Region", (node) => node.region],
      ["State", nodeState, "wrap"],
      ["Runtime", (node) => node.runtime],
      ["Sandboxes", ifReachable((node) => count(node.sandboxes)), "number"],
      ["Warm", ifReachable((node) => count(node.warm)), "number"],
      ["Memory", ifReachable((node) => `${mebibytes(node.usedMemoryMB)} of ${mebibytes(node.memoryMB)}`), "number"],
    ]),
  );
}

/** @param {import("./route.js").View} view */
function trendCharts({ signal, overview, isCurrent }) {
  const memoryTitle = overview.value.tenant ? "Memory allotted" : "Memory in use";
  // Nodes always use some, so a region that reports none has heard from no node.
  const memoryOf = (/** @type {API.TrendPoint} */ p) => (p.answered && (overview.value.tenant || p.usedMemoryMB) ? p.usedMemoryMB : null);
  /** @type {[Chart, (point: API.TrendPoint) => number | null][]} */
  const charts = [
    [new Chart("Running sandboxes", { x: clock, y: count, steps: "whole" }), (p) => (p.answered ? p.running : null)],
    [new Chart(memoryTitle, { x: clock, y: mebibytes, steps: "binary", least: 64 }), memoryOf],
    [new Chart("Time to create, median", { x: clock, y: milliseconds }), (p) => (p.creates ? p.createP50Ms : null)],
    [new Chart("Time to create, 95th percentile", { x: clock, y: milliseconds }), (p) => (p.creates ? p.createP95Ms : null)],
  ];
  const period = select("Period", [
    ["5", "Last 5 minutes"],
    ["15", "Last 15 minutes"],
    ["60", "Last hour"],
  ]);
  /** @type {Shared<import("./live.js").Live<API.Trends>>} */
  const trends = new Shared({});
  const draw = () => {
    const { data, error } = trends.value;
    const empty = data ? "None in this period" : error ? "Not available" : "Loading…";
    // A gateway that has just started has less than the period to show.
    const to = now() / 1000;
    const starts = Object.values(data?.regions ?? {}).map((points) => points[0]?.unix ?? to);
    const from = Math.max(to - 60 * Number(period.value), Math.min(to - 60, ...starts));
    for (const [chart, read] of charts) {
      const series = overview.value.regions.map((region, i) => {
        const points = data?.regions[region.name] ?? [];
        // The overview is newer than the last point, and the totals above come from it.
        const latest = { ...NO_POINT, ...(error ? {} : points.at(-1)), ...region };
        return {
          name: region.name,
          colour: seriesColour(i),
          points: points.map((p) => /** @type {import("./chart.js").Point} */ ([p.unix, read(p)])),
          present: isCurrent.value && region.answered ? read(latest) : null,
        };
      });
      chart.show({ series, from, to, empty });
    }
  };
  for (const source of [trends, overview, isCurrent]) source.watch(signal, draw);
  const nextTurn = turns(signal);
  const start = () => {
    const minutes = Number(period.value);
    follow(
      nextTurn(),
      () => api.trends(minutes),
      (live) => trends.set(live),
      5000,
    );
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
