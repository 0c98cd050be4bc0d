// Runs a cell that has tools. The official SDK can neither declare them nor see their calls.
// Nothing that a sandbox sends is trusted.

import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { InvalidArgumentError, SandboxError } from "e2b";
import { Execution, type Output, type OutputCallbacks, record } from "../execution.js";
import { isObject, type Json } from "../schema.js";
import type { Outcome, ToolSet } from "../tools.js";
import { succeeded } from "./connection.js";

// A sandbox takes each result at most once, so one can safely be sent again.
const ATTEMPTS = 3;
const PAUSE_MS = 1000;
const RESULT_TIMEOUT_MS = 60_000;
// Well above the largest line of an honest sandbox.
const MAX_LINE_CHARACTERS = 256 << 20;

/** A cell with tools was cut off. Nothing is repeated, unless you run the cell again. */
export class CellInterruptedError extends SandboxError {
  /** How many calls of each tool had been started. */
  readonly toolCalls: Record<string, number>;

  constructor(reason: string, started: ReadonlyMap<string, number>, cause?: unknown) {
    const counts = [...started].map(([name, count]) => `${name} (${count})`).join(", ");
    super(`${reason}. The cell had called ${counts ? `${counts}, and running it again would repeat that` : "no tool"}.`);
    this.name = "CellInterruptedError";
    this.toolCalls = Object.fromEntries(started);
    this.cause = cause;
  }
}

/** Sends a request to a sandbox's interpreter. */
export type Send = (path: string, request: RequestInit) => Promise<Response>;

/** In a tool, the cells that wait for it. */
const waiting = new AsyncLocalStorage<ToolCell[]>();

/** Throws if a new cell in that context would wait for its own caller. */
export function checkNotWaiting(context: string) {
  if (waiting.getStore()?.some((cell) => cell.context === context && cell.isRunning)) {
    throw new InvalidArgumentError("a tool cannot run a cell in the context that is waiting for it; use another context, or a fork");
  }
}

export class ToolCell {
  readonly #ended = new AbortController();
  #unanswered = 0;

  constructor(
    readonly context: string,
    private readonly send: Send,
    private readonly tools: ToolSet,
  ) {
    this.#ended.signal.addEventListener("abort", () => tools.end());
  }

  get isRunning(): boolean {
    return !this.#ended.signal.aborted;
  }

  async run(request: object, timeoutMs: number, callbacks: OutputCallbacks, signal?: AbortSignal): Promise<Execution> {
    signal?.throwIfAborted();
    const timer = timeoutMs > 0 ? setTimeout(() => this.#interrupt(`the cell has timed out after ${timeoutMs} ms`), timeoutMs) : undefined;
    const cancel = () => this.#interrupt("the cell was cancelled", signal?.reason);
    signal?.addEventListener("abort", cancel);
    try {
      const body = JSON.stringify({ ...request, tools: this.tools.declarations(), tool_concurrency: this.tools.concurrency });
      const response = await succeeded(await this.send("/tools/execute", { method: "POST", body, signal: this.#ended.signal }));
      const execution = new Execution();
      for await (const line of this.#lines(response)) {
        const message = this.#parse(line);
        if (message.type === "end_of_execution") return execution;
        if (message.type === "tool_call") this.#start(message);
        else await record(execution, message as Output, callbacks);
      }
      throw this.#interrupt("the cell was cut off, as by a pause, a rollback or a failure of its sandbox");
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", cancel);
      this.#ended.abort(); // closing the connection is what interrupts the cell
    }
  }

  /** Ends the cell, and returns the first reason that it was given for that. */
  #interrupt(reason: string, cause?: unknown): unknown {
    this.#ended.abort(new CellInterruptedError(reason, this.tools.started, cause));
    return this.#ended.signal.reason;
  }

  /** Gives the whole lines that arrive before the response ends or breaks. */
  async *#lines(response: Response): AsyncGenerator<string> {
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (;;) {
      const chunk = await reader?.read().catch(() => undefined);
      if (chunk?.value === undefined) return;
      const lines = chunk.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      if (rest.length > MAX_LINE_CHARACTERS) throw this.#interrupt("the sandbox sent a line that is too long");
      for (const line of lines) {
        this.#ended.signal.throwIfAborted();
        yield line;
      }
    }
  }

  #parse(line: string): Record<string, Json> {
    try {
      const message = JSON.parse(line);
      if (typeof message.type === "string") return message;
    } catch {
      // as below
    }
    throw this.#interrupt("the sandbox sent a malformed line");
  }

  /** Throws for a call that the sandbox's daemon would never make. */
  #start({ id, name, arguments: input }: Record<string, Json>) {
    if (typeof name !== "string" || !this.tools.has(name)) {
      throw this.#interrupt(`the sandbox called ${JSON.stringify(name)?.slice(0, 100)}, which is none of its tools`);
    }
    if (typeof id !== "string" || !isObject(input)) throw this.#interrupt("the sandbox sent a malformed call");
    if (this.#unanswered === this.tools.concurrency) throw this.#interrupt(`the sandbox made over ${this.#unanswered} calls at once`);
    this.#unanswered++;
    const call = () => this.tools.call(name, input);
    void waiting.run([...(waiting.getStore() ?? []), this], call).then((outcome) => {
      this.#unanswered--; // first, since the next call may overtake the reply
      return this.#answer(id, name, outcome);
    });
  }

  async #answer(id: string, name: string, outcome: Outcome) {
    const body = "result" in outcome ? `{"id":${JSON.stringify(id)},"result":${outcome.result}}` : JSON.stringify({ id, ...outcome });
    for (let attempt = 1; this.isRunning; attempt++) {
      try {
        const response = await this.send("/tools/results", { method: "POST", body, signal: AbortSignal.timeout(RESULT_TIMEOUT_MS) });
        // A call that is gone has stopped waiting, and its cell has been told.
        if (response.status !== 410) await succeeded(response);
        return await response.body?.cancel();
      } catch (error) {
        if (attempt === ATTEMPTS) this.#interrupt(`the result of ${name} could not be sent: ${(error as Error).message}`, error);
        else await sleep(PAUSE_MS);
      }
    }
  }
}
