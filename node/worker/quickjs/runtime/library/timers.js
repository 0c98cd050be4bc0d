// setTimeout and its relatives, as in Node.js.
import { INSPECT, kernel } from "./kernel.js";

/** @import { Timer } from "../kernel/loop.js" */

const MAX_DELAY = 2 ** 31 - 1;

const { apply } = Reflect; // which cells may replace
const { queueMicrotask: enqueue } = globalThis;

/** @type {Record<number, Timeout>} those whose number was asked for, until they have run */
const byNumber = Object.create(null);
let lastNumber = 0;

class Timeout {
  /** @type {Timer} */
  #timer;
  #number = 0;
  #cleared = false;

  /**
   * @param {Function} callback
   * @param {unknown[]} values
   * @param {number} delay
   * @param {boolean} repeats
   */
  constructor(callback, values, delay, repeats) {
    checkCallback(callback);
    const run = () => {
      if (!repeats) delete byNumber[this.#number];
      apply(callback, this, values);
    };
    this.#timer = { run, delay, repeats, holdsCell: true, due: 0, order: 0, index: 0, owner: undefined };
    kernel.addTimer(this.#timer);
  }

  /** @param {any} timeout */
  static clear(timeout) {
    const found = typeof timeout === "object" ? timeout : byNumber[timeout];
    if (!found || !(#timer in found)) return;
    found.#cleared = true;
    delete byNumber[found.#number];
    kernel.removeTimer(found.#timer);
  }

  ref() {
    this.#timer.holdsCell = true;
    return this;
  }

  unref() {
    this.#timer.holdsCell = false;
    return this;
  }

  hasRef() {
    return this.#timer.holdsCell;
  }

  refresh() {
    if (!this.#cleared) kernel.addTimer(this.#timer);
    return this;
  }

  [Symbol.toPrimitive]() {
    if (!this.#number) {
      this.#number = ++lastNumber;
      byNumber[this.#number] = this;
    }
    return this.#number;
  }

  [INSPECT]() {
    return `Timeout { delay: ${this.#timer.delay}, repeats: ${this.#timer.repeats} }`;
  }
}

/** @param {unknown} callback */
function checkCallback(callback) {
  if (typeof callback !== "function") throw new TypeError('The "callback" argument must be a function');
}

/** @param {any} delay */
const milliseconds = (delay) => (delay >= 1 && delay <= MAX_DELAY ? delay | 0 : 1);

const { clear } = Timeout;

export const timers = {
  /** @type {(callback: Function, delay?: number, ...values: unknown[]) => Timeout} */
  setTimeout: (callback, delay, ...values) => new Timeout(callback, values, milliseconds(delay), false),
  /** @type {(callback: Function, delay?: number, ...values: unknown[]) => Timeout} */
  setInterval: (callback, delay, ...values) => new Timeout(callback, values, milliseconds(delay), true),
  /** @type {(callback: Function, ...values: unknown[]) => Timeout} */
  setImmediate: (callback, ...values) => new Timeout(callback, values, 0, false),
  clearTimeout: clear,
  clearInterval: clear,
  clearImmediate: clear,
};

export const { setTimeout, setImmediate } = timers;

export const promises = {
  /** @type {(delay?: number, value?: unknown, options?: { signal?: AbortSignal }) => Promise<unknown>} */
  setTimeout: (delay, value, { signal } = {}) =>
    new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const abort = () => {
        clear(timeout);
        reject(signal?.reason);
      };
      const timeout = setTimeout(() => {
        signal?.removeEventListener("abort", abort);
        resolve(value);
      }, delay);
      signal?.addEventListener("abort", abort);
    }),
  /** @param {unknown} value */
  setImmediate: (value) => new Promise((resolve) => setImmediate(resolve, value)),
};

/**
 * An error that left a job would look to the host like an interrupt.
 * @param {() => void} callback
 */
export function queueMicrotask(callback) {
  checkCallback(callback);
  enqueue(() => {
    try {
      callback();
    } catch (error) {
      kernel.reportUncaught(error);
    }
  });
}
