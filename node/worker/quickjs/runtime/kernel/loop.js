// Keeps the timers and the calls that wait for the host, and knows which cell each belongs to.
import { Heap } from "./heap.js";
import { reportUncaught } from "./output.js";
import { host } from "./outside.js";

/**
 * @typedef {object} Timer
 * @property {() => void} run
 * @property {number} delay
 * @property {boolean} repeats
 * @property {boolean} holdsCell is false after `unref`
 * @property {number} due
 * @property {number} order among timers that are due together
 * @property {number} index in the heap
 * @property {object} [owner]
 *
 * @typedef {{ kind: "tool" | "fetch", owner: object | undefined, settle: Settle }} Call
 */

const MAX_REQUEST_CHARS = 256 << 10;
const MAX_BODY_BYTES = 32 << 20;

/** @type {Heap<Timer>} */
const timers = new Heap((a, b) => a.due - b.due || a.order - b.order);
let lastOrder = 0;
// A turn runs only the timers that were set and due when it began, so that it ends.
let releasedAt = -1;
let releasedOrder = 0;

/** @type {Map<number, Call>} */
const calls = new Map();
let lastID = 0;

/** @type {object | undefined} the cell that has led to the code that now runs */
let owner;

/** @param {object} cell */
export function runAs(cell) {
  owner = cell;
}

/** @param {Timer} timer */
export function addTimer(timer) {
  timers.remove(timer);
  timer.due = Date.now() + timer.delay;
  timer.order = ++lastOrder;
  timer.owner = owner;
  timers.add(timer);
}

/** @param {Timer} timer */
export const removeTimer = (timer) => timers.remove(timer);

export const nextDue = () => timers.all[0]?.due ?? Infinity;

export function releaseTimers() {
  releasedAt = Date.now();
  releasedOrder = lastOrder;
}

/** Runs the next timer that was released, and reports whether there was one. */
export function runTimer() {
  const timer = timers.all[0];
  if (!timer || timer.due > releasedAt || timer.order > releasedOrder) return false;
  owner = timer.owner;
  if (timer.repeats) addTimer(timer);
  else timers.remove(timer);
  try {
    timer.run();
  } catch (error) {
    reportUncaught(error);
  }
  return true;
}

/**
 * Gives the ID of a new call. IDs follow the clock, so that a memory that has gone back in time repeats none.
 * @param {Call["kind"]} kind
 * @param {Settle} settle
 */
export function addCall(kind, settle) {
  lastID = Math.max(lastID + 1, Date.now() * 1000);
  calls.set(lastID, { kind, owner, settle });
  return lastID;
}

/**
 * Gives the call's ID, or 0 if it has failed already.
 * @param {FetchRequest} request
 * @param {Uint8Array} body
 * @param {Settle} settle
 */
export function startFetch({ method, url, headers, redirect }, body, settle) {
  const pairs = Array.from(headers, (header) => [`${header[0]}`, `${header[1]}`]);
  const json = JSON.stringify({ method: `${method}`, url: `${url}`, headers: pairs, redirect: `${redirect}` });
  if (json.length > MAX_REQUEST_CHARS || body.length > MAX_BODY_BYTES) {
    settle({ name: "TooLarge", message: "a request may have 256 KiB of URL and headers, and a body of 32 MiB" });
    return 0;
  }
  const id = addCall("fetch", settle);
  host.fetch(id, json, body);
  return id;
}

/**
 * Forgets a call, which then never settles.
 * @param {number} id
 */
export function abortCall(id) {
  if (calls.get(id)?.kind === "fetch") host.abortFetch(id);
  calls.delete(id);
}

/**
 * @param {{ type: string, id: number, error?: Failure }} event
 * @param {unknown} [payload]
 */
export function finishCall(event, payload) {
  const call = calls.get(event.id);
  if (call?.kind !== event.type) return;
  calls.delete(event.id);
  owner = call.owner;
  try {
    call.settle(event.error, payload, event);
  } catch (error) {
    reportUncaught(error);
  }
}

/**
 * Fails the calls that wait, or only those of one kind, and reports whether there were any.
 * @param {Failure} error
 * @param {Call["kind"]} [only]
 */
export function failCalls(error, only) {
  if (calls.size === 0) return false;
  const failing = [...calls].filter(([, { kind }]) => !only || kind === only);
  for (const [id, { kind }] of failing) finishCall({ type: kind, id, error });
  return failing.length > 0;
}

export const waitsForTool = () => calls.size > 0 && calls.values().some(({ kind }) => kind === "tool");

/**
 * Reports whether a cell has a call, or a timer of less than `limit` milliseconds.
 * @param {object} cell
 * @param {number} limit
 */
export function hasWork(cell, limit) {
  if (calls.size > 0 && calls.values().some((call) => call.owner === cell)) return true;
  return timers.all.length > 0 && timers.all.some((timer) => timer.owner === cell && timer.holdsCell && timer.delay < limit);
}

/**
 * Forgets a cell's timers and calls, so that nothing resumes it.
 * @param {object | undefined} cell
 */
export function drop(cell) {
  timers.keepOnly((timer) => timer.owner !== cell);
  for (const [id, call] of calls) {
    if (call.owner === cell) abortCall(id);
  }
}

/** Drops the work whose code was running when the host stopped it. An interval would only run into the limit again. */
export function stop() {
  releasedAt = -1;
  drop(owner);
}
