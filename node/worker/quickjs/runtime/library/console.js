// The console, as in Node.js.
import { kernel } from "./kernel.js";

const STDOUT = 1;
const STDERR = 2;

let margin = "";
/** @type {Map<string, number>} */
const counts = new Map();
/** @type {Map<string, number>} */
const starts = new Map();

/**
 * @param {number} stream
 * @param {string} text
 */
function writeLine(stream, text) {
  kernel.print(stream, `${margin ? margin + text.replaceAll("\n", `\n${margin}`) : text}\n`);
}

/** @param {unknown[]} values */
const log = (...values) => writeLine(STDOUT, kernel.format(values));
/** @param {unknown[]} values */
const error = (...values) => writeLine(STDERR, kernel.format(values));

/** @param {unknown[]} values */
function group(...values) {
  if (values.length > 0) log(...values);
  margin += "  ";
}

/** @param {unknown[]} values */
function timeLog(label = "default", ...values) {
  const start = starts.get(label);
  if (start === undefined) return error(`Warning: No such label '${label}' for console.timeLog()`);
  const taken = Date.now() - start;
  log("%s: %s", label, taken < 1000 ? `${taken}ms` : `${(taken / 1000).toFixed(3)}s`, ...values);
}

/**
 * @param {any} data
 * @param {string[]} [only]
 */
function table(data, only) {
  if (typeof data !== "object" || data === null) return log(data);
  /** @param {any} value */
  const show = (value) => kernel.inspect(value, { depth: Array.isArray(value) ? 0 : 1, maxArrayLength: 3, breakLength: Infinity });
  const rows = data instanceof Map ? [...data] : Object.entries(data instanceof Set ? [...data] : data);
  const objects = rows.filter(([, row]) => row === Object(row));
  const columns = only ?? [...new Set(objects.flatMap(([, row]) => Object.keys(row)))];
  const hasValues = objects.length < rows.length;
  const cells = rows.map(([index, row]) => {
    const isObject = row === Object(row);
    const named = columns.map((column) => (isObject && column in row ? show(row[column]) : ""));
    return [String(index), ...named, ...(hasValues ? [isObject ? "" : show(row)] : [])];
  });
  const head = ["(index)", ...columns, ...(hasValues ? ["Values"] : [])];
  const widths = head.map((title, i) => cells.reduce((widest, row) => Math.max(widest, row[i].length), title.length));
  /** @param {string} joints */
  const rule = ([left, middle, right]) => left + widths.map((width) => "─".repeat(width + 2)).join(middle) + right;
  /** @param {string[]} row */
  const line = (row) => `│ ${row.map((text, i) => text.padEnd(widths[i])).join(" │ ")} │`;
  writeLine(STDOUT, [rule("┌┬┐"), line(head), rule("├┼┤"), ...cells.map(line), rule("└┴┘")].join("\n"));
}

export const console = {
  log,
  info: log,
  debug: log,
  error,
  warn: error,
  table,
  group,
  groupCollapsed: group,
  groupEnd() {
    margin = margin.slice(2);
  },
  /** @type {(value: unknown, options?: InspectOptions) => void} */
  dir: (value, options) => writeLine(STDOUT, kernel.inspect(value, options)),
  /** @param {unknown[]} values */
  trace: (...values) => error(Object.assign(new Error(kernel.format(values)), { name: "Trace" }).stack),
  /** @type {(holds: unknown, ...values: unknown[]) => void} */
  assert(holds, ...values) {
    if (!holds) writeLine(STDERR, values.length > 0 ? `Assertion failed: ${kernel.format(values)}` : "Assertion failed");
  },
  count(label = "default") {
    counts.set(label, (counts.get(label) ?? 0) + 1);
    log("%s: %d", label, counts.get(label));
  },
  countReset(label = "default") {
    counts.delete(label);
  },
  time(label = "default") {
    starts.set(label, Date.now());
  },
  timeLog,
  timeEnd(label = "default") {
    timeLog(label);
    starts.delete(label);
  },
  clear() {},
};
