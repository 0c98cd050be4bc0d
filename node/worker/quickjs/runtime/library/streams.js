// A ReadableStream that can be read or iterated. It pulls only while a read waits.
import { properties, refusing, showAs } from "./kernel.js";

/**
 * @typedef {{ enqueue(chunk: unknown): void, close(): void, error(reason: unknown): void }} Controller
 * @typedef {{ start?(c: Controller): unknown, pull?(c: Controller): unknown, cancel?(reason: unknown): unknown }} Source
 */

export class ReadableStream {
  /** @type {unknown[]} */
  #queue = [];
  /** @type {"open" | "closed" | "failed"} */
  #state = "open";
  /** @type {unknown} */
  #reason;
  #locked = false;
  #wake = () => {};
  /** @type {Promise<unknown>} each read waits for the one before it */
  #last;
  #source;
  /** @type {Controller} */
  #controller = {
    enqueue: (chunk) => {
      if (this.#state !== "open") throw new TypeError("The stream is closed");
      this.#queue.push(chunk);
      this.#wake();
    },
    close: () => this.#end("closed"),
    error: (reason) => this.#end("failed", reason),
  };

  /** @param {Source} source */
  constructor(source = {}) {
    this.#source = source;
    this.#last = Promise.resolve();
    Promise.resolve(source.start?.(this.#controller)).catch(this.#controller.error);
  }

  /** @param {Iterable<unknown> | AsyncIterable<unknown>} chunks */
  static from(chunks) {
    const iterator = (async function* () {
      yield* chunks;
    })();
    return new ReadableStream({
      async pull(controller) {
        const { done, value } = await iterator.next();
        if (done) controller.close();
        else controller.enqueue(value);
      },
      cancel: () => iterator.return(),
    });
  }

  /** @type {(state: "closed" | "failed", reason?: unknown) => void} */
  #end(state, reason) {
    if (this.#state !== "open") return;
    this.#state = state;
    this.#reason = reason;
    this.#wake();
  }

  async #next() {
    if (this.#state === "open" && this.#queue.length === 0) {
      const woken = new Promise((resolve) => {
        this.#wake = () => resolve(undefined);
      });
      await Promise.try(() => this.#source.pull?.(this.#controller)).catch(this.#controller.error);
      await woken;
    }
    if (this.#state === "failed") throw this.#reason;
    return this.#queue.length > 0 ? { value: this.#queue.shift(), done: false } : { value: undefined, done: true };
  }

  get locked() {
    return this.#locked;
  }

  /** @param {unknown} [reason] */
  async cancel(reason) {
    const wasOpen = this.#state === "open";
    this.#queue = [];
    this.#end("closed");
    if (wasOpen) await this.#source.cancel?.(reason);
  }

  getReader() {
    if (this.#locked) throw new TypeError("The stream is locked");
    this.#locked = true;
    return {
      read: () => {
        const read = this.#last.then(() => this.#next());
        this.#last = read.catch(() => {});
        return read;
      },
      /** @param {unknown} [reason] */
      cancel: (reason) => this.cancel(reason),
      releaseLock: () => {
        this.#locked = false;
      },
    };
  }

  async *[Symbol.asyncIterator]() {
    const reader = this.getReader();
    try {
      for (let read = await reader.read(); !read.done; read = await reader.read()) yield read.value;
    } finally {
      reader.releaseLock();
      await this.cancel();
    }
  }
}

Object.assign(ReadableStream.prototype, refusing("ReadableStream", "pipeThrough pipeTo tee"));
showAs(ReadableStream, properties("locked"));
