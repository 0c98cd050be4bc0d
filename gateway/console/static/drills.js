// The reports that `skerry drill` has uploaded.

import * as api from "./api.js";
import { Chart, seriesColour } from "./chart.js";
import { h, patch } from "./dom.js";
import { count, figure, seconds, sentence } from "./format.js";
import { follow } from "./live.js";
import { link } from "./route.js";
import { badge, card, empty, loaded, muted, notice, stats, table, theirs, when } from "./widgets.js";

/** @typedef {import("./route.js").View} View */

/** @param {boolean} passed */
const verdict = (passed) => (passed ? badge("good", "Passed") : badge("bad", "Failed"));

/** @type {(part: number, whole: number) => string} */
const share = (part, whole) => `${count(part)} of ${count(whole)}`;

const onlyForOperator = () =>
  empty("Drills are for the operator", "No key of a tenant's shows them. Sign in with ", h("code", {}, "SKERRY_ADMIN_KEY"), ".");

/** @param {View} view */
export function showDrills({ root, signal, overview }) {
  const results = h("section", { class: "card" });
  root.append(h("h1", {}, "Drills"), results);
  if (overview.value.tenant) return patch(results, onlyForOperator());
  follow(signal, api.drills, (live) => patch(results, loaded(live, list)));
}

/** @param {API.Drill[]} drills */
function list(drills) {
  if (drills.length === 0) {
    return empty("No drills yet", "Rehearse a failure with ", h("code", {}, "skerry drill region-loss"), ", and its report appears here.");
  }
  const readable = drills.filter((d) => !d.problem);
  return [
    ...drills.map((d) => d.problem && notice("warn", `Report ${d.id} cannot be read. `, theirs(sentence(d.problem)))),
    table(readable, (d) => d.id, [
      ["Drill", (d) => h("a", { href: link(["drills", d.id]) }, theirs(d.name)), "wrap"],
      ["Outcome", (d) => verdict(d.passed)],
      ["Region", (d) => theirs(d.region), "wrap"],
      ["Time to recover", (d) => seconds(d.timeToRecoverSeconds), "number"],
      ["Work lost", (d) => seconds(d.workLostSeconds), "number"],
      ["Failed requests, durable canaries", (d) => share(d.failedRequests, d.requests), "number"],
      ["Ran", (d) => when(d.began), "number"],
    ]),
  ];
}

/** @type {[name: string, field: keyof API.DrillSpan, colour: string][]} */
const LOAD = [
  ["A durable canary", "durable", seriesColour(0)],
  ["The ordinary canary", "ordinary", seriesColour(1)],
  ["Creates", "creates", seriesColour(2)],
  ["Failed, of all kinds", "failed", "var(--bad)"],
];

/** @param {View} view */
export function showDrill({ root, signal, path: [, id], overview }) {
  if (overview.value.tenant) return root.append(h("h1", {}, "Drill"), h("section", { class: "card" }, onlyForOperator()));
  const [title, summary, details] = [h("div", { class: "title" }, h("h1", {}, "Drill")), h("div"), h("div", { class: "stack" })];
  const chart = new Chart("Calls per second", { x: seconds, y: (rate) => `${figure(rate)}/s` });
  root.append(h("a", { class: "back", href: link(["drills"]) }, "← Drills"), title, summary, chart.element, details);
  const show = (/** @type {import("./live.js").Live<API.Drill>} */ live) => {
    patch(summary, loaded(live, summaryOf));
    const d = live.data;
    chart.element.hidden = !d?.load;
    if (!d || d.problem) return;
    patch(title, h("h1", {}, theirs(d.name), " in ", theirs(d.region)), verdict(d.passed), muted(when(d.began)));
    patch(details, detailsOf(d));
    const load = d.load ?? [];
    chart.show({
      series: LOAD.map(([name, field, colour]) => ({ name, colour, points: load.map((span) => [span.seconds, span[field]]) })),
      from: 0,
      to: load.at(-1)?.seconds ?? 1,
      band: { from: d.faultAt, to: d.healAt, label: "Fault" },
    });
  };
  follow(signal, () => api.drill(id), show, 10_000);
}

/** @param {API.Drill} d */
function summaryOf(d) {
  if (d.problem) return empty("This report cannot be read", theirs(sentence(d.problem)));
  const canaries = d.canaries ?? [];
  const requests = canaries.reduce((sum, canary) => sum + canary.requests, 0);
  const failed = canaries.reduce((sum, canary) => sum + canary.failedRequests, 0);
  // A report's own counts are of the durable canaries alone.
  const durable = `${share(d.failedRequests, d.requests)} to durable canaries`;
  const ordinary = `${share(failed - d.failedRequests, requests - d.requests)} to the ordinary one`;
  return stats([
    ["Time to recover", seconds(d.timeToRecoverSeconds), "worst durable canary"],
    ["Work lost", seconds(d.workLostSeconds), "worst durable canary"],
    requests > d.requests
      ? ["Failed requests", count(failed), `of ${count(requests)}: ${durable}, and ${ordinary}`]
      : ["Failed requests", count(d.failedRequests), `of ${count(d.requests)} to durable canaries`],
    ["Failed creates", count(d.failedCreates), `of ${count(d.creates)}`],
  ]);
}

/** @param {API.Drill} d */
function detailsOf({ checks = [], timeline = [], canaries = [] }) {
  const steps = (/** @type {[Node, string][]} */ items) =>
    h(
      "ul",
      { class: "steps" },
      items.map(([mark, text]) => h("li", {}, mark, theirs(sentence(text)))),
    );
  return [
    h(
      "div",
      { class: "halves" },
      card("Checks", steps(checks.map((check) => [verdict(check.passed), check.what]))),
      card("Timeline", steps(timeline.map((moment) => [muted(seconds(moment.seconds)), moment.what]))),
    ),
    card(
      "Canaries",
      table(canaries, (c) => c.name, [
        ["Canary", (c) => theirs(c.name), "wrap"],
        ["Sandbox", (c) => theirs(c.sandboxID), "id"],
        ["Ended in", (c) => theirs(c.region || "Unknown")],
        ["Outage", (c) => seconds(c.outageSeconds), "number"],
        ["Work lost", (c) => seconds(c.workLostSeconds), "number"],
        ["Failed requests", (c) => share(c.failedRequests, c.requests), "number"],
      ]),
    ),
  ];
}
