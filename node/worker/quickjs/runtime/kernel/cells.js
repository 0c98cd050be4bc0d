// Runs a cell: its statements, then the promise that is its last value, then its background work.
//
// The kernel looks at a promise's state after each round of jobs. It calls no `then`, which a cell may have changed.
import * as environment from "./environment.js";
import { inspect } from "./inspect.js";
import { toJSON } from "./json.js";
import * as loop from "./loop.js";
import * as modules from "./modules.js";
import { describe } from "./output.js";
import { host, library } from "./outside.js";
import { translate } from "./rewrite.js";
import * as scope from "./scope.js";
import * as tools from "./tools.js";

const ALLOW_AWAIT = 1 << 7;
const PENDING = 0;
const REJECTED = 2;
const MAX_RESULT_BYTES = 32 << 20;
const MAX_JSON_CHARS = 2 << 20;

/**
 * @typedef {{ text: string, json: string } | { name: string, value: string, traceback: string }} Outcome
 *
 * @typedef {object} Cell
 * @property {"statements" | "value" | "lingering"} phase
 * @property {unknown} promise is what the first two phases wait for
 * @property {"none" | "plain" | "awaited"} last says what becomes of the last statement's value
 * @property {number} lingerMs
 * @property {number} until is when it stops lingering
 * @property {Outcome | undefined} outcome
 * @property {boolean} reported
 */

/** @type {Cell | undefined} */
let running;
let ranCode = false;

export const isRunning = () => running !== undefined;

/** Reports whether a cell's code may have run, and so may have left jobs, since the last call. */
export function takeRanCode() {
  const ran = ranCode;
  ranCode = false;
  return ran;
}

/**
 * @param {CellEvent} event
 * @param {string} source
 */
export function begin(event, source) {
  // The host has gone back to a memory in which a cell was waiting, and has ended that cell itself.
  if (running) abandon(running);
  /** @type {Cell} */
  const cell = {
    phase: "statements",
    promise: null,
    last: "none",
    lingerMs: event.lingerMs,
    until: 0,
    outcome: undefined,
    reported: false,
  };
  running = cell;
  loop.runAs(cell);
  modules.keepLoaded();
  try {
    environment.enter(event);
    const name = `cell-${event.count}.${event.language === "typescript" ? "ts" : "js"}`;
    const { code, last } = translate(source, name);
    cell.last = last;
    if (event.tools) tools.lend(event.tools);
    scope.allowRedeclaring(code);
    cell.promise = host.evaluate(code, name, ALLOW_AWAIT);
  } catch (error) {
    linger(cell, describe(error));
  }
}

/**
 * Takes the running cell to its next phase, if what it waits for has settled.
 * @param {Map<unknown, unknown>} rejections loses the cell's own
 */
export function advance(rejections) {
  const cell = running;
  while (cell && cell.phase !== "lingering") {
    const state = host.promiseState(cell.promise);
    if (state === PENDING) return;
    /** @type {any} */
    const settled = host.promiseResult(cell.promise);
    if (state === REJECTED) {
      rejections.delete(cell.promise);
      return linger(cell, describe(settled));
    }
    if (cell.last === "none") return linger(cell, undefined);
    const value = cell.phase === "statements" ? settled?.value : settled;
    const isPromise = typeof value === "object" && host.promiseState(value) >= 0;
    if (cell.phase === "value" || cell.last === "plain" || !isPromise) return linger(cell, present(value));
    cell.phase = "value";
    cell.promise = value;
  }
}

/**
 * @param {unknown} value
 * @returns {Outcome | undefined}
 */
function present(value) {
  if (value === undefined) return undefined;
  let text;
  try {
    text = typeof value === "string" ? value : inspect(value, { depth: 4 });
  } catch (error) {
    return describe(error);
  }
  if (text.length > MAX_RESULT_BYTES / 3 && library.byteLength(text) > MAX_RESULT_BYTES) {
    return describe({ name: "ResultTooLarge", message: "the result is over the limit of 32 MiB; write it to a file and download that" });
  }
  return { text, json: typeof value === "object" && value !== null ? jsonOf(value) : "" };
}

/** @param {object} value */
function jsonOf(value) {
  try {
    const prototype = Object.getPrototypeOf(value);
    const isPlain = Array.isArray(value) || prototype === null || Object.getPrototypeOf(prototype) === null;
    return (isPlain && toJSON(value, MAX_JSON_CHARS)) || "";
  } catch {
    return ""; // the text shows it all the same
  }
}

/**
 * @param {Cell} cell
 * @param {Outcome | undefined} outcome
 */
function linger(cell, outcome) {
  cell.phase = "lingering";
  cell.promise = null;
  cell.until = Date.now() + cell.lingerMs;
  cell.outcome = outcome;
  scope.settle(outcome !== undefined && "name" in outcome);
  ranCode = true; // as by a getter of the value
}

/** Gives the time at which the running cell has to be looked at again. */
export function lingersUntil() {
  if (running?.phase !== "lingering") return Infinity;
  // After its time, a cell waits only for tools.
  return running.until <= Date.now() && loop.waitsForTool() ? Infinity : running.until;
}

/** Ends the running cell if it has nothing left to wait for, and reports whether that may have left jobs. */
export function finishIfDone() {
  const cell = running;
  if (cell?.phase !== "lingering") return false;
  if (cell.lingerMs > 0 && (loop.waitsForTool() || (loop.hasWork(cell, cell.lingerMs) && Date.now() < cell.until))) return false;
  finish(cell);
  return tools.failWaiting();
}

/**
 * Ends the running cell, if there is one, with an error.
 * @param {string} name
 * @param {string} message
 */
export function abort(name, message) {
  if (!running) return;
  abandon(running, name === "MemoryError");
  running.outcome = { name, value: message, traceback: `${name}: ${message}\n` };
  finish(running);
}

/** @param {Cell} cell */
function abandon(cell, frees = false) {
  loop.drop(cell);
  scope.settle(true);
  if (frees) scope.undoDeclarations();
  release();
}

function release() {
  tools.takeBack();
  scope.keepDeclarations();
  environment.leave();
}

/** @param {Cell} cell */
function finish(cell) {
  release();
  const { outcome } = cell;
  // No interrupt can come between a call's return and the assignment after it.
  if (outcome && !cell.reported) {
    if ("name" in outcome) {
      host.error(outcome.name, outcome.value, outcome.traceback);
      cell.reported = true;
    } else {
      host.result(outcome.text, outcome.json);
      cell.reported = true;
    }
  }
  cell.outcome = undefined; // its timers keep the cell
  host.end();
  running = undefined;
}
