// What sandboxes have lost, and what could be lost. It is shown only while there is some.

import { h } from "./dom.js";
import { count, plural, sentence } from "./format.js";
import { badge, card, notice, table, theirs } from "./widgets.js";

const maxRows = 50;

/** @param {string} time */
const shown = (time) => new Date(time).toLocaleString();

/**
 * Says what a table leaves out.
 * @param {API.Region[]} regions
 * @param {number} listed
 * @param {number} total
 */
function omissions(regions, listed, total) {
  const silent = regions.filter((region) => !region.answered).map((region) => region.name);
  return [
    listed < total && notice("idle", `Only ${count(listed)} are listed.`),
    silent.length > 0 && notice("warn", `There may be more in ${silent.join(", ")}.`),
  ];
}

/** @param {API.Region[]} regions */
export function lossCards(regions) {
  return [problemCard(regions), unprotectedCard(regions), incidentCard(regions)];
}

/** @param {API.Region[]} regions */
function problemCard(regions) {
  const problems = regions.flatMap((region) => (region.problems ?? []).map((text) => `${region.name}: ${text}`));
  if (problems.length === 0) return null;
  return card(
    plural(problems.length, "problem"),
    problems.map((text) => h("p", { class: "problem warn" }, theirs(text))),
  );
}

/** @param {API.Region[]} regions */
function unprotectedCard(regions) {
  const total = regions.reduce((sum, region) => sum + (region.unprotected ?? 0), 0);
  if (total === 0) return null;
  const rows = regions.flatMap((region) =>
    Object.entries(region.unprotectedWhy ?? {}).map(([id, why]) => ({ id, why, region: region.name })),
  );
  return card(
    `Durable, and without a standby: ${total}`,
    omissions(regions, rows.length, total),
    table(rows, (row) => row.id, [
      ["Sandbox", (row) => row.id],
      ["Region", (row) => row.region],
      ["Why", (row) => theirs(sentence(row.why)), "wrap"],
    ]),
  );
}

/** @param {API.Region[]} regions */
function incidentCard(regions) {
  const rows = regions.flatMap((region) => (region.incidents ?? []).map((incident) => ({ ...incident, region: region.name })));
  if (rows.length === 0) return null;
  rows.sort((a, b) => Date.parse(b.time) - Date.parse(a.time));
  return card(
    `Losses and rewinds in the last week: ${rows.length}`,
    omissions(regions, maxRows, rows.length),
    table(rows.slice(0, maxRows), (row) => `${row.time} ${row.sandboxID}`, [
      ["Time", (row) => shown(row.time)],
      ["Sandbox", (row) => row.sandboxID],
      ["Region", (row) => row.region],
      ["What", (row) => (row.stateAt ? badge("warn", `Back to ${shown(row.stateAt)}`) : badge("bad", "Lost"))],
      ["Why", (row) => theirs(sentence(row.cause)), "wrap"],
    ]),
  );
}
