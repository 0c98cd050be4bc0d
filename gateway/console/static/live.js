// Keeps what is shown up to date by asking again, so that any gateway can answer each time.

import { Refusal } from "./api.js";

const MAX_PAUSE_MS = 10_000;
// What is shown counts as out of date once an answer has taken this long.
const OVERDUE_MS = 4000;

/**
 * The latest that is known, and why there is nothing newer. At first it has neither.
 * @template T
 * @typedef {{data?: T, error?: Refusal}} Live
 */

/**
 * Shows each answer until signal ends, or a refusal comes that would only be repeated.
 * It rests while the page is hidden.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(live: Live<T>) => void} show
 */
export async function follow(signal, load, show, everyMs = 2000) {
  /** @type {Live<T>} */
  let live = {};
  show(live);
  for (let pauseMs = everyMs; !signal.aborted; await rest(pauseMs, signal)) {
    const overdue = setTimeout(() => {
      if (signal.aborted || live.data === undefined || live.error) return;
      show({ data: live.data, error: new Refusal(504, "the answer is taking long") });
    }, OVERDUE_MS);
    try {
      live = { data: await load() };
      pauseMs = everyMs;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      live = { data: live.data, error };
      pauseMs = Math.min(1.5 * pauseMs, MAX_PAUSE_MS);
    } finally {
      clearTimeout(overdue);
    }
    if (signal.aborted) return;
    show(live);
    if (live.error && !mayPass(live.error)) return;
  }
}

/** @param {Refusal} error */
export const mayPass = ({ status }) => status === 0 || status === 429 || status >= 500;

/**
 * @param {number} ms
 * @param {AbortSignal} signal
 */
async function rest(ms, signal) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  while (document.hidden && !signal.aborted) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Returns a function that gives a new signal each time, and ends the one before.
 * @param {AbortSignal} outer ends them all
 */
export function turns(outer) {
  let turn = new AbortController();
  outer.addEventListener("abort", () => turn.abort());
  return () => {
    turn.abort();
    turn = new AbortController();
    if (outer.aborted) turn.abort();
    return turn.signal;
  };
}

/**
 * A value that several parts of the page show.
 * @template T
 */
export class Shared {
  #changes = new EventTarget();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    this.#changes.dispatchEvent(new Event("change"));
  }

  /**
   * Calls show now, and after each change.
   * @param {AbortSignal} signal
   * @param {(value: T) => void} show
   */
  watch(signal, show) {
    this.#changes.addEventListener("change", () => show(this.value), { signal });
    show(this.value);
  }
}
