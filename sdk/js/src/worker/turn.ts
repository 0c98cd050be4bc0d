// Runs one turn, as node/worker/quickjs/runtime/abi.d.ts says. turn.go, above that folder, does so on a server.

import { JSException } from "quickjs-wasi";
import type { FileTree } from "../isolate/filetree.js";
import { type Call, type Event, type Printed, type TurnEnd, TurnError, type TurnLimits, undone } from "../isolate/protocol.js";
import type { Driver, Engine, HostFunctions } from "./engine.js";
import { serveFile } from "./fileops.js";
import { transpile } from "./typescript.js";

// More than this could overflow the browser's own stack first.
const STACK_BYTES = 256 << 10;
// A context that has filled its memory gets some more in each turn, so that a later cell can still run, and free something.
const SPARE_BYTES = 1 << 20;
const MAX_SPARE_BYTES = 8 << 20;
/** Each message costs the page something, however short it is. */
const MESSAGE_CHARACTERS = 128;
/** Bounds the arguments and bodies that the calls of one turn hold outside the engine's memory. */
const MAX_CALL_BYTES = 64 << 20;
const AGAIN = -2;

/** Thrown out of a turn's work once it has to stop, or has no memory left. */
const STOPPED = Symbol();

export class RunningTurn implements Driver {
  /** While it is unwinding, every call of JavaScript fails. Then the runtime reports the stop. */
  #phase: "running" | "unwinding" | "recovering" = "running";
  #stop?: Failure;
  readonly #began = performance.now();
  #calls: Call[] = [];
  #callBytes = 0;
  #outputCharacters = 0;
  #hasError = false;
  #hasCellEnded = false;

  constructor(
    private readonly engine: Engine,
    private readonly files: FileTree,
    private readonly limits: TurnLimits,
    private readonly print: (printed: Printed) => void,
  ) {}

  /** If it throws, the state is lost. */
  run(events: Event[]): Omit<TurnEnd, "type" | "pages" | "files"> {
    const waitMs = this.engine.drive(this, () => {
      this.engine.exports.qjs_set_max_stack_size(STACK_BYTES);
      this.#limitMemory(MAX_SPARE_BYTES);
      const rest = [...events];
      try {
        this.#deliver(rest);
        return this.#settle();
      } catch (error) {
        if (error !== STOPPED && !(error instanceof JSException)) throw error;
        if (error instanceof JSException) error.dispose();
        const beganCell = events.some(([{ type }]) => type === "cell") && !this.#hasCellEnded;
        return this.#recover(rest, beganCell);
      }
    });
    const ranMs = performance.now() - this.#began;
    return { calls: this.#calls, hasCellEnded: this.#hasCellEnded, outputCharacters: this.#outputCharacters, waitMs, ranMs };
  }

  hasToStop(): boolean {
    if (performance.now() - this.#began > this.limits.runMs) this.#unwind("TimeoutError", "the code has reached its time limit");
    return this.#phase === "unwinding";
  }

  poll(): boolean {
    // QuickJS looks for cycles next at 1.5 times what was left the last time, even if that is over its limit.
    const { exports } = this.engine;
    const { memoryBytes } = this.limits;
    if (exports.qjs_get_gc_threshold() >>> 0 > (memoryBytes * 7) / 8 && exports.qjs_get_allocated_size() >>> 0 < (memoryBytes * 3) / 4) {
      exports.qjs_set_gc_threshold((memoryBytes * 7) / 8);
    }
    return this.hasToStop();
  }

  readonly host: HostFunctions = {
    print: (stream, text) => this.#print({ type: stream.toNumber() === 1 ? "stdout" : "stderr", text: text.toString() }),
    result: (text, json) => this.#print({ type: "result", text: text.toString(), json: json.toString() }),
    error: (name, value, traceback) =>
      this.#print({ type: "error", name: name.toString(), value: value.toString(), traceback: traceback.toString() }),
    end: () => {
      this.#hasCellEnded = true;
    },
    callTool: (id, name, args) => {
      const call = { id: id.toNumber(), name: name.toString(), positional: args.toString() };
      this.#queue({ type: "tool", ...call }, call.name.length + call.positional.length);
    },
    fetch: (id, request, body) => {
      const call = { id: id.toNumber(), request: request.toString(), body: body.toUint8Array() };
      this.#queue({ type: "fetch", ...call }, call.request.length + call.body.length);
    },
    abortFetch: (id) => this.#queue({ type: "abortFetch", id: id.toNumber() }, 0),
    file: (request, data) => {
      const bytes = !data || data.isUndefined ? new Uint8Array() : data.toUint8Array();
      const response = serveFile(this.files, JSON.parse(request.toString()), bytes);
      return response instanceof Uint8Array ? response : JSON.stringify(response);
    },
    transpile: (code) => JSON.stringify(transpile(code.toString())),
    evaluate: (code, filename, flags) => this.engine.evaluate(code.toString(), filename.toString(), flags.toNumber()),
    promiseState: (promise) => promise.promiseState,
    promiseResult: (promise) => this.engine.wrap(this.engine.exports.qjs_promise_result(promise.ptr)),
  };

  #limitMemory(mostSpare: number) {
    const { memoryBytes } = this.limits;
    const allocated = this.engine.exports.qjs_get_allocated_size() >>> 0;
    this.engine.exports.qjs_set_memory_limit(Math.min(Math.max(memoryBytes, allocated + SPARE_BYTES), memoryBytes + mostSpare));
  }

  #callRuntime(method: keyof Runtime, ...args: unknown[]): number {
    const result = this.engine.call(method, ...args).consume((handle) => handle.toNumber());
    if (this.#phase === "unwinding") throw STOPPED;
    return result;
  }

  /** Takes each event out of the list as it gives it. */
  #deliver(events: Event[]) {
    for (let next = events.shift(); next; next = events.shift()) {
      this.#callRuntime("event", JSON.stringify(next[0]), next[1]);
      this.#runJobs();
    }
  }

  /** Runs timers and jobs until the context can only wait, and gives for how long. */
  #settle(): number {
    for (;;) {
      const waitMs = this.#callRuntime("idle");
      if (waitMs !== AGAIN) return waitMs;
      if (this.hasToStop()) throw STOPPED;
      this.#runJobs();
    }
  }

  #runJobs() {
    const { exports } = this.engine;
    while (this.#phase === "running") {
      const status = exports.qjs_execute_pending_job();
      if (status === 0) return;
      // What a cell could have caught comes from a FinalizationRegistry's callback or the like, and is dropped.
      const isFatal =
        status < 0 && this.engine.wrap(exports.qjs_get_exception()).consume(({ ptr }) => exports.qjs_is_uncatchable_error(ptr));
      if (isFatal || this.hasToStop()) throw STOPPED;
    }
  }

  /** Makes every call fail. QuickJS turns an interrupt in a promise's executor into a rejection, so that alone would not end a loop. */
  #unwind(name: string, message: string) {
    if (this.#phase !== "running") return;
    this.#phase = "unwinding";
    this.#stop = { name, message };
    this.engine.exports.qjs_set_max_stack_size(1);
  }

  /** Follows a stop or a lack of memory, and gives for how long the context waits. */
  #recover(rest: Event[], beganCell: boolean): number {
    const { exports } = this.engine;
    const outOfMemory = {
      name: "MemoryError",
      message: `the context has run out of memory; its limit is ${this.limits.memoryBytes >> 20} MiB`,
    };
    // To go back to the start of the turn loses only this cell's work, and saves none of its garbage.
    if (!this.#stop && beganCell) throw new TurnError(outOfMemory.name, undone(outOfMemory.message));
    const { name, message } = this.#stop ?? outOfMemory;
    this.#unwind(name, message);
    while (exports.qjs_execute_pending_job() !== 0);
    exports.qjs_free_value(exports.qjs_get_exception());

    this.#phase = "recovering";
    this.#calls = this.#calls.filter((call) => call.type !== "tool");
    exports.qjs_set_max_stack_size(STACK_BYTES);
    this.#limitMemory(MAX_SPARE_BYTES + SPARE_BYTES);
    this.#callRuntime("stop", name, message);
    const hasJobs = rest.length > 0;
    this.#deliver(rest);
    const waitMs = this.#callRuntime("wait");
    return hasJobs ? 0 : waitMs;
  }

  #print(printed: Printed) {
    this.#outputCharacters += Object.values(printed).reduce((sum, text) => sum + text.length, MESSAGE_CHARACTERS);
    const isWithin = this.#outputCharacters <= this.limits.outputCharacters;
    const isFirstError = printed.type === "error" && !this.#hasError;
    this.#hasError ||= isFirstError;
    if (isWithin || isFirstError) this.print(printed);
    else this.#unwind("OutputTooLarge", "the cell's output is over its limit; write it to a file");
  }

  #queue(call: Call, bytes: number) {
    this.#callBytes += bytes + MESSAGE_CHARACTERS;
    if (this.#callBytes <= MAX_CALL_BYTES) this.#calls.push(call);
    else this.#unwind("TooManyCalls", `a context can start ${MAX_CALL_BYTES >> 20} MiB of calls at once; await some before you make more`);
  }
}
