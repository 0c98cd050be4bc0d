// The tabs that show what a sandbox has done: its metrics, its egress log and its events.

import { LOG_ENTRIES } from "./api.js";
import { Chart, seriesColour } from "./chart.js";
import { h, patch } from "./dom.js";
import { bytes, clock, count, figure, plural } from "./format.js";
import { follow, Shared } from "./live.js";
import { badge, card, empty, loaded, muted, notice, table, theirs, when } from "./widgets.js";

/** @typedef {import("./sandbox.js").Tab} Tab */

/** @param {Tab} tab */
export function showMetrics({ root, signal, sandbox, record }) {
  const size = /** @type {const} */ ({ x: clock, y: bytes, steps: "binary", least: 2 ** 20 });
  /** @type {[Chart, (m: API.Metric) => number, (m: API.Metric) => string][]} */
  const charts = [
    [new Chart("CPU", { x: clock, y: (n) => `${figure(n)}%`, least: 10 }), (m) => m.cpuUsedPct, () => "Of all its CPUs"],
    [new Chart("Memory", size), (m) => m.memUsed, (m) => `Of ${bytes(m.memTotal)}`],
    [new Chart("Disk", size), (m) => m.diskUsed, (m) => `Of ${bytes(m.diskTotal)}`],
  ];
  const state = h("div");
  const figures = h("div", { class: "charts three" }, ...charts.map(([chart]) => chart.element));
  root.append(state, figures);
  /** @type {Shared<import("./live.js").Live<API.Metric[]>>} */
  const measured = new Shared({});
  const draw = () => {
    const live = measured.value;
    const metrics = live.data ?? [];
    const shown = loaded(
      live,
      () => metrics.length === 0 && empty("No measurements", "A sandbox is measured every few seconds while it runs."),
    );
    patch(state, shown);
    const last = metrics.at(-1);
    figures.hidden = !last;
    if (!last) return;
    const { data, error } = record.value;
    const isCurrent = !live.error && !error && data?.state === "running" && !data.condition;
    for (const [chart, read, nameOf] of charts) {
      const points = metrics.map((m) => /** @type {import("./chart.js").Point} */ ([m.timestampUnix, read(m)]));
      const [from, to] = [Math.min(metrics[0].timestampUnix, last.timestampUnix - 60), last.timestampUnix];
      chart.show({ series: [{ name: nameOf(last), colour: seriesColour(0), points, present: isCurrent ? read(last) : null }], from, to });
    }
  };
  for (const source of [measured, record]) source.watch(signal, draw);
  follow(signal, sandbox.metrics, (live) => measured.set(live));
}

/** @param {Tab} tab */
export function showEgress({ root, signal, sandbox }) {
  root.className = "card";
  follow(signal, sandbox.egress, (live) => patch(root, loaded(live, contacts)));
}

/** @param {API.EgressLog} log */
function contacts({ contacts, dropped }) {
  if (contacts.length === 0)
    return empty("No outbound traffic is logged", "Every host that the sandbox looks up or connects to appears here.");
  const latestFirst = contacts.toSorted((a, b) => Date.parse(b.last) - Date.parse(a.last));
  return [dropped > 0 && notice("warn", `The log is full, and has missed ${plural(dropped, "attempt")}.`), contactTable(latestFirst)];
}

/** @param {API.Contact[]} contacts */
export const contactTable = (contacts) =>
  table(contacts, (c) => [c.protocol, c.name, c.address, c.port, c.rule].join(" "), [
    ["Host", (c) => [theirs(c.name || c.address || ""), c.name && c.address && muted(" ", theirs(c.address))], "wrap id"],
    ["Protocol", (c) => [theirs(c.protocol.toUpperCase()), c.port ? muted(` ${c.port}`) : ""]],
    ["Outcome", (c) => (c.allowed ? (c.problem ? badge("warn", "Failed") : badge("good", "Allowed")) : badge("bad", "Denied"))],
    ["Why", (c) => theirs(c.problem || c.rule), "wrap"],
    ["Times", (c) => count(c.count), "number"],
    ["Last", (c) => when(c.last), "number"],
  ]);

/** @type {Record<string, string | undefined>} */
const EVENTS = { moved: "Moved", "region-lost": "Region lost", "node-lost": "Node lost", crashed: "Crashed" };

/** @param {Tab} tab */
export function showEvents({ root, signal, sandbox }) {
  const [moves, log] = [h("div"), h("div")];
  root.append(h("div", { class: "stack" }, moves, card("Log", log)));
  follow(signal, sandbox.events, ({ data }) => {
    patch(moves, Boolean(data?.length) && card("Moves and recoveries", eventTable(data ?? [])));
  });
  follow(signal, sandbox.logs, (live) => patch(log, loaded(live, logTable)));
}

/** @param {API.Event[]} events */
const eventTable = (events) =>
  table(events.toReversed(), (e) => e.time, [
    ["Event", (e) => badge(e.type === "moved" ? "idle" : "warn", EVENTS[e.type] ?? e.type)],
    ["From", (e) => theirs(e.from)],
    ["To", (e) => theirs(e.region)],
    ["Went on from", (e) => (e.checkpoint ? `The checkpoint of ${clock(Date.parse(e.checkpoint.takenAt) / 1000)}` : "Where it was")],
    ["Detail", (e) => theirs(e.detail ?? ""), "wrap"],
    ["When", (e) => when(e.time), "number"],
  ]);

/** @param {API.Logs} log */
function logTable({ logs }) {
  if (logs.length === 0) return empty("Nothing is logged", "A node remembers only what has happened since its agent started.");
  const more = logs.length === LOG_ENTRIES && notice("idle", `Only the newest ${LOG_ENTRIES} entries are shown.`);
  return [
    more,
    table(logs, (entry) => entry.timestamp, [
      ["Time", (entry) => muted(clock(Date.parse(entry.timestamp) / 1000)), "narrow"],
      [
        "Level",
        (entry) => (entry.level === "error" ? badge("bad", "error") : entry.level === "warn" ? badge("warn", "warn") : muted(entry.level)),
        "narrow",
      ],
      ["Message", (entry) => theirs(entry.message), "wrap"],
    ]),
  ];
}
