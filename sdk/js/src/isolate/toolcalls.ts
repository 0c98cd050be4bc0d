// Does for a cell's calls what a server's node does: it binds their arguments, takes them in turn, and times them.

import { isObject, type Json, type Schema } from "../schema.js";
import { type Declaration, failure, MAX_VALUE_BYTES, type Outcome, type ToolSet } from "../tools.js";
import { Slots } from "./slots.js";

const RESERVED = `_ ToolError arguments await break case catch class const continue debugger default delete do else enum eval export
  extends false finally for function if implements import in instanceof interface let new null package private protected public return
  static super switch this throw true try typeof undefined var void while with yield`.split(/\s+/);

function allowsObject(schema: Schema | boolean): boolean {
  if (typeof schema === "boolean") return true;
  return schema.anyOf?.some(allowsObject) ?? [schema.type ?? "object"].flat().includes("object");
}

/** Gives the arguments by name. An object at the end holds named ones, unless it is more likely the value of the parameter in its place. */
function bind({ properties = {}, required = [] }: Schema, args: Json[]): Record<string, Json> {
  const parameters = Object.keys(properties);
  const last = args.at(-1);
  const rest = parameters.slice(args.length - 1);
  const completes = (named: object) =>
    Object.keys(named).every((name) => rest.includes(name)) && rest.every((name) => Object.hasOwn(named, name) || !required.includes(name));
  const isNamed = isObject(last) && (rest.length === 0 || !allowsObject(properties[rest[0]]) || completes(last));
  const [positional, named] = isNamed ? [args.slice(0, -1), last] : [args, {}];
  if (positional.length > parameters.length) {
    throw new TypeError(
      `it was given ${positional.length} arguments by position, and takes ${parameters.length}: (${parameters.join(", ")})`,
    );
  }
  const repeated = parameters.slice(0, positional.length).find((name) => Object.hasOwn(named, name));
  if (repeated) throw new TypeError(`it was given two values for ${repeated}`);
  return { ...named, ...Object.fromEntries(positional.map((value, i) => [parameters[i], value])) };
}

export class ToolCalls {
  readonly declarations: Declaration[];
  readonly #slots: Slots;
  readonly #timers = new Set<ReturnType<typeof setTimeout>>();
  #hasEnded = false;
  /** True while a tool runs, up to its first await. */
  isCalling = false;

  constructor(private readonly tools: ToolSet) {
    this.declarations = tools.declarations();
    this.#slots = new Slots(tools.concurrency);
    for (const { name } of this.declarations) {
      if (!/^[A-Za-z_]\w{0,63}$/.test(name) || name.startsWith("__") || RESERVED.includes(name)) {
        throw new TypeError(`tool ${name}: a name has up to 64 ASCII letters, digits and underscores, and is not reserved in JavaScript`);
      }
    }
  }

  /** The calls that wait for a slot never run, and the others are never answered. */
  end() {
    this.#hasEnded = true;
    for (const timer of this.#timers) clearTimeout(timer);
    this.tools.end();
  }

  /** Never rejects. positional is JSON. */
  async call(name: string, positional: string): Promise<Outcome> {
    const tool = this.declarations.find((declared) => declared.name === name);
    if (!tool) return failure("UnknownTool", "this cell was given no such tool");
    if (positional.length > MAX_VALUE_BYTES) return failure("TooLarge", `its arguments are over ${MAX_VALUE_BYTES >> 20} MiB as JSON`);
    let input: Record<string, Json>;
    try {
      input = bind(tool.input_schema, JSON.parse(positional));
    } catch (error) {
      return failure("TypeError", (error as Error).message);
    }
    return new Promise((resolve) => {
      let why = "the page is still busy with earlier calls. The tool has not run";
      let isLate = false;
      const timer = setTimeout(() => {
        isLate = true;
        resolve(failure("TimeoutError", `after ${tool.timeout_seconds}s, ${why}`));
      }, tool.timeout_seconds * 1000);
      this.#timers.add(timer);
      void this.#slots.run(async () => {
        if (isLate || this.#hasEnded) return;
        why = "the tool has not answered. It may have run, or may still";
        this.isCalling = true;
        const outcome = this.tools.call(name, input);
        this.isCalling = false;
        resolve(await outcome);
        clearTimeout(timer);
        this.#timers.delete(timer);
      });
    });
  }
}
