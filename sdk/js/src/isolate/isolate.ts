import { startThread } from "#thread";
import type { Execution } from "../execution.js";
import { Cell, type CellOptions } from "./cell.js";
import { Context, type ContextInfo, type Language, type Settings } from "./context.js";
import { Files } from "./files.js";
import { FileTree, HOME } from "./filetree.js";
import { checkPolicy, type FetchPolicy } from "./network.js";
import { TurnError } from "./protocol.js";
import { Runner } from "./runner.js";
import { type Contents, readSnapshot, SnapshotError, writeSnapshot } from "./snapshot.js";

const MAX_FORKS = 20;
const LANGUAGES = new Map<string, Language>([
  ["javascript", "javascript"],
  ["js", "javascript"],
  ["typescript", "typescript"],
  ["ts", "typescript"],
]);

export interface Limits {
  /** For how long a cell's code may run, not counting its waits: 30 s by default. */
  cpuMs?: number;
  /** 128 by default, from 16 to 1,024. */
  memoryMB?: number;
  /** For files, which are in the page's memory: 256 by default, up to 1,024. */
  diskMB?: number;
  /** What one cell may print: 16 by default, up to 256. */
  outputMB?: number;
}

export interface IsolateOptions {
  limits?: Limits;
  /** What fetch may reach. By default, nothing. It never carries the page's cookies. */
  fetch?: FetchPolicy;
  /** Variables in process.env. */
  envs?: Record<string, string>;
  /** Starts skerry/worker.js, for a page whose content security policy forbids blob: workers. Node.js ignores it. */
  worker?: () => Worker;
}

type Checked = Settings & Pick<IsolateOptions, "worker"> & { diskBytes: number };

function check({ limits = {}, fetch = false, envs = {}, worker }: IsolateOptions): Checked {
  const { cpuMs = 30_000, memoryMB = 128, diskMB = 256, outputMB = 16, ...unknown } = limits;
  const [other] = Object.keys(unknown);
  if (other) throw new TypeError(`there is no limit ${other}; there are cpuMs, memoryMB, diskMB and outputMB`);
  const within = (name: string, value: number, least: number, most: number) => {
    if (typeof value !== "number" || !(value >= least && value <= most)) throw new RangeError(`${name} must be from ${least} to ${most}`);
    return value;
  };
  return {
    cpuMs: within("cpuMs", cpuMs, 1, 24 * 3600_000),
    memoryBytes: Math.floor(within("memoryMB", memoryMB, 16, 1024) * 2 ** 20),
    diskBytes: within("diskMB", diskMB, 1, 1024) * 2 ** 20,
    outputCharacters: within("outputMB", outputMB, 1, 256) * 2 ** 20,
    fetch: checkPolicy(fetch),
    envs: { ...envs },
    worker,
  };
}

/** A sandbox for JavaScript and TypeScript that runs in a worker of this page or process, on the engine of a server's isolates. */
export class Isolate {
  readonly files: Files;
  readonly #settings: Checked;
  readonly #runner: Runner;
  readonly #contexts = new Map<string, Context>();

  private constructor(settings: Checked, { contexts, files }: Contents) {
    this.#settings = settings;
    const states = new Map(contexts.map(({ info, pages }) => [info.id, pages]));
    this.#runner = new Runner((...listeners) => startThread(settings.worker, ...listeners), files, states);
    this.files = new Files(this.#runner);
    for (const { info } of contexts) this.#add(info);
  }

  static async create(options: IsolateOptions = {}): Promise<Isolate> {
    const settings = check(options);
    const isolate = new Isolate(settings, { contexts: [], files: FileTree.fresh(settings.diskBytes) });
    await isolate.#load([isolate.#defaultContext("javascript")]);
    return isolate;
  }

  /** Resumes a snapshot, from a browser or a server. Its limits and its network come from the options alone. */
  static async restore(snapshot: Uint8Array | ArrayBuffer | Blob, options: IsolateOptions = {}): Promise<Isolate> {
    const settings = check(options);
    const bytes = new Uint8Array(await new Blob([snapshot as BlobPart]).arrayBuffer());
    const isolate = new Isolate(settings, await readSnapshot(bytes, settings.memoryBytes, settings.diskBytes));
    const contexts = [...isolate.#contexts.values()];
    for (const context of contexts) context.becomeCopy();
    await isolate.#load(contexts).catch((error) => {
      throw error instanceof TurnError ? new SnapshotError(`the snapshot cannot be resumed: ${error.message}`) : error;
    });
    return isolate;
  }

  /** Runs a cell, after those before it. What it defines is there for the next. */
  async runCode(code: string, options: CellOptions = {}): Promise<Execution> {
    this.#runner.checkOpen();
    const cell = new Cell(code, options);
    if (options.context !== undefined) {
      const context = this.#contexts.get(options.context);
      if (options.language) throw new TypeError("give a context or a language, not both");
      if (!context) throw new RangeError(`the isolate has no context ${options.context}`);
      return context.run(cell, context.info.language);
    }
    const language = LANGUAGES.get(options.language?.toLowerCase() ?? "javascript");
    if (!language) {
      const advice = "for Python, create a sandbox on a server from the template isolate-python or code-interpreter-v1";
      throw new RangeError(`an isolate here runs javascript and typescript, not ${options.language}; ${advice}`);
    }
    return this.#defaultContext(language).run(cell, language);
  }

  /** Lists its interpreters. A snapshot from a server may have more than the default ones. */
  contexts(): ContextInfo[] {
    return [...this.#contexts.values()].map(({ info }) => ({ ...info }));
  }

  /** Gives copies with its variables, files and options. They share its memory until they change it. */
  async fork({ count = 1 } = {}): Promise<Isolate[]> {
    if (!Number.isInteger(count) || count < 1 || count > MAX_FORKS) throw new RangeError(`count must be from 1 to ${MAX_FORKS}`);
    const copy = () => {
      const child = new Isolate(this.#settings, { ...this.#contents(), files: this.#runner.files.copy() });
      for (const [id, context] of child.#contexts) context.becomeCopy(this.#contexts.get(id)?.timerDue);
      return child;
    };
    return this.#runner.exclusively(() => Array.from({ length: count }, copy));
  }

  /** Gives its variables and files as a portable snapshot, for Isolate.restore or a server. */
  snapshot(): Promise<Uint8Array<ArrayBuffer>> {
    return this.#runner.exclusively(() => writeSnapshot(this.#contents()));
  }

  /** Ends its worker and its cells. Its forks go on. */
  close() {
    for (const context of this.#contexts.values()) context.close();
    this.#runner.close();
  }

  async #load(contexts: Context[]) {
    try {
      for (const context of contexts) await context.load();
    } catch (error) {
      this.close();
      throw error;
    }
  }

  #contents(): Contents {
    const contexts = this.contexts().map((info) => ({ info, pages: this.#runner.states.get(info.id) ?? [] }));
    return { contexts, files: this.#runner.files };
  }

  #add(info: ContextInfo): Context {
    const context = new Context(info, this.#runner, this.#settings);
    this.#contexts.set(info.id, context);
    return context;
  }

  #defaultContext(language: Language): Context {
    const id = `default-${language}`;
    return this.#contexts.get(id) ?? this.#add({ id, language, cwd: HOME, count: 0 });
  }
}
