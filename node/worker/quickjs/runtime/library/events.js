// Events, as far as AbortController needs them.
import { kernel, properties, showAs } from "./kernel.js";
import { setTimeout } from "./timers.js";

export class Event {
  /** @type {EventTarget | null} */
  target = null;
  defaultPrevented = false;

  /** @param {string} type */
  constructor(type, { cancelable = false } = {}) {
    this.type = `${type}`;
    this.cancelable = cancelable;
  }

  preventDefault() {
    if (this.cancelable) this.defaultPrevented = true;
  }
}

export class EventTarget {
  /** @type {{ type: string, listener: any, once: boolean }[]} */
  #listeners = [];

  /** @type {(type: string, listener: any, options?: { once?: boolean, signal?: AbortSignal }) => void} */
  addEventListener(type, listener, options) {
    if (!listener || options?.signal?.aborted || this.#listeners.some((each) => each.type === type && each.listener === listener)) return;
    this.#listeners.push({ type, listener, once: Boolean(options?.once) });
    options?.signal?.addEventListener("abort", () => this.removeEventListener(type, listener));
  }

  /** @type {(type: string, listener: any) => void} */
  removeEventListener(type, listener) {
    this.#listeners = this.#listeners.filter((each) => each.type !== type || each.listener !== listener);
  }

  /** @param {Event} event */
  dispatchEvent(event) {
    event.target = this;
    for (const entry of this.#listeners.filter(({ type }) => type === event.type)) {
      if (!this.#listeners.includes(entry)) continue;
      if (entry.once) this.removeEventListener(entry.type, entry.listener);
      try {
        if (typeof entry.listener === "function") entry.listener.call(this, event);
        else entry.listener.handleEvent(event);
      } catch (error) {
        kernel.reportUncaught(error);
      }
    }
    return !event.defaultPrevented;
  }
}

/** @type {(signal: AbortSignal, reason?: unknown) => void} */
let abort;

export class AbortSignal extends EventTarget {
  /** @type {((event: Event) => void) | null} */
  onabort = null;
  #aborted = false;
  /** @type {unknown} */
  #reason;

  static {
    abort = (signal, reason = new DOMException("This operation was aborted", "AbortError")) => {
      if (signal.#aborted) return;
      signal.#aborted = true;
      signal.#reason = reason;
      if (signal.onabort) signal.addEventListener("abort", signal.onabort);
      signal.dispatchEvent(new Event("abort"));
    };
  }

  /** @param {unknown} [reason] */
  static abort(reason) {
    const signal = new AbortSignal();
    abort(signal, reason);
    return signal;
  }

  /** @param {number} delay */
  static timeout(delay) {
    const signal = new AbortSignal();
    setTimeout(() => abort(signal, new DOMException("The operation was aborted due to timeout", "TimeoutError")), delay).unref();
    return signal;
  }

  /** @param {Iterable<AbortSignal>} signals */
  static any(signals) {
    const signal = new AbortSignal();
    for (const each of signals) {
      if (each.aborted) abort(signal, each.reason);
      else each.addEventListener("abort", () => abort(signal, each.reason), { signal });
    }
    return signal;
  }

  get aborted() {
    return this.#aborted;
  }

  get reason() {
    return this.#reason;
  }

  throwIfAborted() {
    if (this.#aborted) throw this.#reason;
  }
}

export class AbortController {
  #signal = new AbortSignal();

  get signal() {
    return this.#signal;
  }

  /** @param {unknown} [reason] */
  abort(reason) {
    abort(this.#signal, reason);
  }
}

showAs(AbortSignal, properties("aborted"));
showAs(AbortController, properties("signal"));
