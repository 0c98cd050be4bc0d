// Functions of this program's that a cell can call, wherever the cell runs.

import { check, type Json, type Schema } from "./schema.js";

// These repeat proto/api/tools.go.
export const DEFAULT_CONCURRENCY = 32;
const MAX_CONCURRENCY = 128;
const MAX_TOOLS = 512;
export const MAX_VALUE_BYTES = 8 << 20;
const DEFAULT_TIMEOUT_MS = 10 * 60_000;
const MAX_TIMEOUT_MS = 24 * 3600_000;

const MAX_ERROR_CHARACTERS = 64 << 10;
// A function's length leaves out parameters with defaults, so a plain one is offered at least this many.
const MIN_POSITIONS = 8;

/** A function with a description and a schema. It gets its arguments by name, once they are found to fit. */
export interface Tool {
  description?: string;
  /** The JSON Schema of an object. The order of its properties is that of the positional arguments. */
  inputSchema?: Schema;
  /** How long a call waits for its result: 10 minutes by default. */
  timeoutMs?: number;
  /** signal ends at the timeout, or with the cell. */
  // biome-ignore lint/suspicious/noExplicitAny: the schema gives the type, which the caller spells out
  run(input: any, call: { signal: AbortSignal }): unknown;
}

/** A plain function gets the cell's arguments as they are, unchecked. Python's named arguments come last, as one object. */
// biome-ignore lint/suspicious/noExplicitAny: as above
export type Tools = Readonly<Record<string, Tool | ((...args: any[]) => unknown)>>;

export interface ToolOptions {
  tools?: Tools;
  /** How many calls may run at once: 32 by default, and at most 128. */
  toolConcurrency?: number;
}

/** What a cell is told of a tool. */
export interface Declaration {
  name: string;
  description: string;
  input_schema: Schema;
  timeout_seconds: number;
}

export type Outcome = { result: string } | { error: { name: string; message: string } };

function fromFunction(plain: (...args: unknown[]) => unknown): Tool {
  const positions = Array.from({ length: Math.max(plain.length, MIN_POSITIONS) }, (_, i) => `arg${i + 1}`);
  return {
    inputSchema: {
      type: "object",
      properties: Object.fromEntries(positions.map((name) => [name, {}])),
      required: positions.slice(0, plain.length),
      additionalProperties: true,
    },
    run(input: Record<string, Json>) {
      const count = positions.findLastIndex((name) => Object.hasOwn(input, name)) + 1;
      const args: unknown[] = positions.slice(0, count).map((name) => input[name]);
      const named = Object.entries(input).filter(([name]) => !positions.includes(name));
      if (named.length > 0) args.push(Object.fromEntries(named));
      return plain(...args);
    },
  };
}

function complete(name: string, given: Tools[string]): Required<Tool> {
  const isPlain = typeof given === "function";
  const tool = isPlain ? fromFunction(given) : given;
  if (typeof tool?.run !== "function") throw new TypeError(`tool ${name} must be a function, or an object whose run is one`);
  const { description = "", inputSchema = { type: "object" }, timeoutMs = DEFAULT_TIMEOUT_MS } = tool;
  if (!(timeoutMs > 0 && timeoutMs <= MAX_TIMEOUT_MS))
    throw new RangeError(`the timeoutMs of tool ${name} must be above 0, and at most a day`);
  // An argument that the schema leaves out must not reach the function.
  const schema = { additionalProperties: !inputSchema.properties, ...inputSchema };
  const run: Tool["run"] = (input, call) => {
    if (!isPlain) check(input, schema, "");
    return tool.run(input, call);
  };
  return { description, inputSchema: schema, timeoutMs, run };
}

/** The tools of one cell. */
export class ToolSet {
  readonly concurrency: number;
  readonly #tools: Map<string, Required<Tool>>;
  readonly #running = new Map<AbortController, ReturnType<typeof setTimeout>>();
  /** How many calls of each tool have been started. */
  readonly started = new Map<string, number>();

  constructor({ tools = {}, toolConcurrency = DEFAULT_CONCURRENCY }: ToolOptions) {
    if (Array.isArray(tools) || typeof tools !== "object") throw new TypeError("give tools by name, as in tools: { search }");
    if (!Number.isInteger(toolConcurrency) || toolConcurrency < 1 || toolConcurrency > MAX_CONCURRENCY) {
      throw new RangeError(`toolConcurrency must be from 1 to ${MAX_CONCURRENCY}`);
    }
    this.concurrency = toolConcurrency;
    this.#tools = new Map(Object.entries(tools).map(([name, tool]) => [name, complete(name, tool)]));
    if (this.#tools.size > MAX_TOOLS) throw new RangeError(`a cell can have ${MAX_TOOLS} tools, and this has ${this.#tools.size}`);
  }

  declarations(): Declaration[] {
    return [...this.#tools].map(([name, tool]) => ({
      name,
      description: tool.description,
      input_schema: tool.inputSchema,
      timeout_seconds: tool.timeoutMs / 1000,
    }));
  }

  has(name: string): boolean {
    return this.#tools.has(name);
  }

  /** Aborts the signals of the calls that still run, as their cell has ended. */
  end() {
    for (const [stop, timer] of this.#running) {
      clearTimeout(timer);
      stop.abort();
    }
  }

  /** Runs a call, and never rejects. The result is JSON. */
  async call(name: string, input: Record<string, Json>): Promise<Outcome> {
    const tool = this.#tools.get(name);
    if (!tool) return failure("UnknownTool", "this cell was given no such tool");
    const stop = new AbortController();
    const timer = setTimeout(() => stop.abort(new DOMException("the tool has timed out", "TimeoutError")), tool.timeoutMs);
    this.#running.set(stop, timer);
    try {
      this.started.set(name, (this.started.get(name) ?? 0) + 1);
      return encode(await tool.run(input, { signal: stop.signal }));
    } catch (error) {
      return describe(error);
    } finally {
      clearTimeout(timer);
      this.#running.delete(stop);
    }
  }
}

export const failure = (name: string, message: string): Outcome => ({ error: { name, message: message.slice(0, MAX_ERROR_CHARACTERS) } });

/** The error's stack stays here, as it would tell the cell about this program. */
function describe(error: unknown): Outcome {
  try {
    return error instanceof Error ? failure(String(error.name), String(error.message)) : failure("Error", String(error));
  } catch {
    return failure("Error", "its message could not be formatted");
  }
}

/** Refuses what JSON.stringify would drop or change without a word. */
function onlyJSON(_key: string, value: unknown) {
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`it has the number ${value}`);
  const tag = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (!["Object", "Array", "String", "Number", "Boolean", "Null", "Undefined"].includes(tag)) {
    throw new TypeError(`it has a value of type ${tag}`);
  }
  return value;
}

function encode(value: unknown): Outcome {
  let result: string;
  try {
    result = JSON.stringify(value ?? null, onlyJSON);
  } catch (error) {
    return failure("TypeError", `it has run, but its result is not JSON: ${(error as Error).message}`);
  }
  if (new TextEncoder().encode(result).length > MAX_VALUE_BYTES) {
    return failure("TooLarge", `it has run, but its result is over ${MAX_VALUE_BYTES >> 20} MiB; write a file`);
  }
  return { result };
}

/** Gives each tool's name, description and input_schema, to show to a model. */
export function describeTools(tools: Tools): Omit<Declaration, "timeout_seconds">[] {
  return new ToolSet({ tools }).declarations().map(({ name, description, input_schema }) => ({ name, description, input_schema }));
}
