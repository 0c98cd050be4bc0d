// The small parts that views are made of.

import { h } from "./dom.js";
import { relative, sentence, visible } from "./format.js";
import { mayPass } from "./live.js";

/** @typedef {import("./dom.js").Children} Children */
/** @typedef {"good" | "warn" | "bad" | "idle"} Tone */

/**
 * Text that a user or a sandbox has chosen.
 * @param {string} text
 */
export const theirs = (text) => h("bdi", {}, visible(text));

/**
 * @param {Tone} tone
 * @param {string} label
 */
export const badge = (tone, label) => h("span", { class: `badge ${tone}` }, label);

/** @param {Children[]} children */
export const muted = (...children) => h("span", { class: "muted" }, ...children);

/** @param {string} time */
export const when = (time) => h("time", { datetime: time, title: new Date(time).toLocaleString() }, relative(time));

/**
 * @param {Tone} tone
 * @param {Children[]} children
 */
export const notice = (tone, ...children) => h("p", { class: `notice ${tone}`, role: "status" }, ...children);

/**
 * @param {string} title
 * @param {Children[]} children
 */
export const empty = (title, ...children) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, ...children));

/**
 * @param {string} title
 * @param {Children[]} children
 */
export const card = (title, ...children) => h("section", { class: "card" }, h("h2", {}, title), ...children);

/** @param {[label: string, value: Children, detail?: Children][]} items */
export const stats = (items) =>
  h(
    "dl",
    { class: "stats" },
    items.map(([label, value, detail]) => h("div", {}, h("dt", {}, label), h("dd", {}, h("strong", {}, value), muted(detail)))),
  );

/**
 * @param {number} used
 * @param {number} total
 */
export function meter(used, total) {
  const percent = Math.min(100, Math.round((100 * used) / total));
  const attributes = { role: "meter", "aria-label": "Memory in use", "aria-valuenow": percent };
  return h("span", { class: percent >= 90 ? "meter warn" : "meter", ...attributes }, h("span", { style: `width:${percent}%` }));
}

/**
 * @template Row
 * @typedef {[heading: string, cell: (row: Row) => Children, className?: string]} Column
 */

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf
 * @param {(Column<Row> | false)[]} columns
 */
export function table(rows, keyOf, columns) {
  const shown = columns.filter((column) => column !== false);
  const head = shown.map(([heading, , className]) => h("th", { scope: "col", class: className }, heading));
  const cells = (/** @type {Row} */ row) => shown.map(([, cell, className]) => h("td", { class: className }, cell(row)));
  const body = rows.map((row) => h("tr", { "data-key": keyOf(row) }, cells(row)));
  return h("div", { class: "table" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/**
 * Shows data, or that it is on its way, or why it is missing or old.
 * @template T
 * @param {import("./live.js").Live<T>} live
 * @param {(data: T) => Children} show
 */
export function loaded({ data, error }, show) {
  if (data === undefined && error) {
    return h("div", { role: "alert" }, empty("This cannot be shown", theirs(sentence(error.message)), mayPass(error) && " Still trying."));
  }
  if (data === undefined) return h("p", { class: "loading", role: "status" }, "Loading…");
  // The shell already says that the gateway is gone, and a sandbox's page that it has ended.
  const explain = error && error.status !== 0 && error.status !== 404;
  return [
    explain && notice("warn", "This may be out of date. ", theirs(sentence(error.message))),
    h("div", { "data-key": "data", class: error && error.status !== 404 && "stale" }, show(data)),
  ];
}

/**
 * @param {string} label
 * @param {[value: string, label: string][]} options
 */
export const select = (label, options) => h("select", { "aria-label": label }, optionsOf(options));

/** @param {[value: string, label: string][]} options */
export const optionsOf = (options) => options.map(([value, label]) => h("option", { value, "data-key": value }, label));
