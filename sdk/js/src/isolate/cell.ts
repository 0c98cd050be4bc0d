// One run of a cell: its output, its tools, and what is left of its limits.

import { Execution, type Output, type OutputCallbacks, record } from "../execution.js";
import { type ToolOptions, ToolSet } from "../tools.js";
import type { Failure, Printed } from "./protocol.js";
import { ToolCalls } from "./toolcalls.js";

// That of E2B's runCode.
const DEFAULT_TIMEOUT_MS = 60_000;
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

export interface CellOptions extends OutputCallbacks, ToolOptions {
  /** JavaScript by default. */
  language?: "javascript" | "js" | "typescript" | "ts";
  /** A context's ID, in place of the language's default context. */
  context?: string;
  /** Variables in process.env, for this cell alone. */
  envs?: Record<string, string>;
  /** Ends the cell with a TimeoutError, whether it runs or waits: 60 s by default, and 0 for never. */
  timeoutMs?: number;
  /** Ends the cell with the error Interrupted. */
  signal?: AbortSignal;
}

export class Cell {
  readonly execution = new Execution();
  readonly tools: ToolCalls;
  /** Aborts when the caller wants the cell to end. */
  readonly interrupted = new AbortController();
  /** What the cell has used so far. */
  ranMs = 0;
  outputCharacters = 0;
  readonly #timeoutMs: number;
  #deadline = Number.POSITIVE_INFINITY;
  #timer?: ReturnType<typeof setTimeout>;
  #hasTimedOut = false;
  #thrown?: { error: unknown };
  readonly #over = new AbortController();

  constructor(
    readonly code: string,
    readonly options: CellOptions,
  ) {
    if (typeof code !== "string") throw new TypeError("a cell's code is a string");
    this.#timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    if (!(this.#timeoutMs >= 0 && this.#timeoutMs <= MAX_TIMEOUT_MS)) throw new RangeError("timeoutMs must be from 0 to 24 days");
    this.tools = new ToolCalls(new ToolSet(options));
  }

  /** Starts its clock. cancel is called if the cell has to end while it may be waiting. */
  start(cancel: () => void) {
    const { signal } = this.#over;
    this.interrupted.signal.addEventListener("abort", cancel, { signal });
    this.options.signal?.addEventListener("abort", () => this.interrupted.abort(), { signal });
    if (this.#timeoutMs === 0) return;
    this.#deadline = performance.now() + this.#timeoutMs;
    this.#timer = setTimeout(() => {
      this.#hasTimedOut = true;
      cancel();
    }, this.#timeoutMs);
  }

  get remainingMs(): number {
    return this.#deadline - performance.now();
  }

  print(printed: Printed) {
    if (printed.type === "error") this.fail({ name: printed.name, message: printed.value }, printed.traceback);
    else if (printed.type !== "result") this.add({ ...printed, timestamp: Date.now() * 1e6 });
    else this.add({ type: "result", is_main_result: true, text: printed.text, ...parsedJSON(printed.json) });
  }

  /** A cell has at most one error. */
  fail(failure: Failure, traceback?: string) {
    if (this.execution.error) return;
    const isLate = this.#hasTimedOut && failure.name === "Interrupted";
    const { name, message } = isLate ? { name: "TimeoutError", message: `the cell has not ended within ${this.#timeoutMs} ms` } : failure;
    this.add({ type: "error", name, value: message, traceback: (!isLate && traceback) || `${name}: ${message}` });
  }

  /** A callback that fails interrupts the cell, and its error is thrown by finish. */
  add(output: Output) {
    const giveUp = (error: unknown) => {
      this.#thrown ??= { error };
      this.interrupted.abort();
    };
    try {
      Promise.resolve(record(this.execution, output, this.options)).catch(giveUp);
    } catch (error) {
      giveUp(error);
    }
  }

  /** Stops its clock and its tools. */
  end() {
    clearTimeout(this.#timer);
    this.#over.abort();
    this.tools.end();
  }

  finish(): Execution {
    if (this.#thrown) throw this.#thrown.error;
    return this.execution;
  }
}

/** A snapshot from elsewhere may have a runtime that sends anything. */
function parsedJSON(text: string): { json?: unknown } {
  try {
    return { json: JSON.parse(text) };
  } catch {
    return {};
  }
}
