import { type Context, type Execution, Sandbox as Official, type RunCodeLanguage, type RunCodeOpts } from "@e2b/code-interpreter";
import {
  type Sandbox as Base,
  ConnectionConfig,
  type ConnectionOpts,
  InvalidArgumentError,
  type SandboxForkOpts,
  type SandboxOpts,
} from "e2b";
import type { OutputCallbacks } from "../execution.js";
import { type ToolOptions, ToolSet } from "../tools.js";
import { callAPI, errorFor, forSkerry, succeeded } from "./connection.js";
import { numberOf, readDiff, readTimeline, type Step, type Timeline } from "./timeline.js";
import { checkNotWaiting, type Send, ToolCell } from "./toolcell.js";

const INTERPRETER_PORT = "49999";
const SNAPSHOT_PATH = "/isolate/snapshot";
// That of the official runCode.
const DEFAULT_CELL_TIMEOUT_MS = 60_000;
const LANGUAGES: Record<string, string | undefined> = { "": "python", py: "python", js: "javascript", ts: "typescript" };

export interface CreateOptions extends SandboxOpts {
  /** Records each cell, command and file write as a step. */
  timeline?: boolean;
}

export interface CellOptions extends RunCodeOpts, ToolOptions {
  language?: RunCodeLanguage;
  context?: Context;
  /** Interrupts a cell that has tools. */
  signal?: AbortSignal;
}

export interface ForkOptions extends SandboxForkOpts {
  /** Forks from the state just after this step of the timeline, and not from the present one. */
  step?: number | Step;
}

interface Forked {
  sandbox?: { sandboxID: string; domain?: string; envdVersion: string; envdAccessToken?: string; trafficAccessToken?: string };
  error?: { code: number; message: string };
}

// biome-ignore-start lint/complexity/noThisInStatic: as in the official class, a subclass makes its own instances
/**
 * The official code interpreter's Sandbox, with tools, the timeline and isolates' portable snapshots.
 * apiUrl and apiKey default to SKERRY_URL and SKERRY_API_KEY, or E2B_API_URL and E2B_API_KEY.
 */
export class Sandbox extends Official {
  protected static override resolveOpts<T extends ConnectionOpts>(opts?: T): T {
    return forSkerry(opts);
  }

  static override create<S extends typeof Base>(this: S, opts?: CreateOptions): Promise<InstanceType<S>>;
  static override create<S extends typeof Base>(this: S, template: string, opts?: CreateOptions): Promise<InstanceType<S>>;
  static override async create(first?: string | CreateOptions, second?: CreateOptions): Promise<Sandbox> {
    const { timeline, ...opts } = (typeof first === "string" ? { ...second, template: first } : first) ?? {};
    return super.create(timeline ? { ...opts, metadata: { ...opts.metadata, "skerry.timeline": "on" } } : opts) as Promise<Sandbox>;
  }

  /** Starts an isolate from a portable snapshot, such as one that a browser has made. Its network and identity come from opts alone. */
  static async fromIsolateSnapshot(snapshot: Uint8Array, opts?: CreateOptions): Promise<Sandbox> {
    if (opts?.metadata?.["skerry.name"]) {
      throw new InvalidArgumentError("a name may belong to a sandbox already; call create, and then importIsolate to replace its state");
    }
    const sandbox = await this.create({ template: "isolate-js", ...opts });
    try {
      await sandbox.importIsolate(snapshot);
      return sandbox;
    } catch (error) {
      await sandbox.kill().catch(() => undefined); // or its timeout ends it
      throw error;
    }
  }

  /** Lists the steps of any sandbox, also one that is paused or has ended. */
  static async timeline(sandboxId: string, opts?: ConnectionOpts): Promise<Timeline> {
    return readTimeline(new ConnectionConfig(forSkerry(opts)), sandboxId);
  }

  /** Gives what one of those steps has changed in files, as a unified diff. */
  static async stepDiff(sandboxId: string, step: number | Step, opts?: ConnectionOpts): Promise<string> {
    return new TextDecoder().decode(await readDiff(new ConnectionConfig(forSkerry(opts)), sandboxId, step));
  }

  /** Starts a copy of any sandbox, as it was just after a step. */
  static async fromStep(sandboxId: string, step: number | Step, opts?: Omit<SandboxForkOpts, "count">): Promise<Sandbox> {
    const [child] = await this.fork(sandboxId, { ...opts, step: numberOf(step), count: 1 });
    if (child instanceof Error) throw child;
    return child;
  }

  /** As in the official SDK, each outcome is a sandbox or an error. */
  static override async fork<S extends typeof Base>(this: S, sandboxId: string, opts?: ForkOptions): Promise<(InstanceType<S> | Error)[]> {
    if (opts?.step === undefined) return super.fork(sandboxId, opts) as Promise<(InstanceType<S> | Error)[]>;
    const config = new ConnectionConfig(forSkerry(opts));
    const timeout = opts.timeoutMs === undefined ? undefined : Math.ceil(opts.timeoutMs / 1000);
    const response = await callAPI(config, sandboxId, "/fork", { step: numberOf(opts.step), count: opts.count, timeout });
    return ((await response.json()) as Forked[]).map(({ sandbox, error }) => {
      if (!sandbox) return errorFor(error?.code ?? 500, error?.message ?? "the fork has not started");
      const { sandboxID, domain, envdVersion, envdAccessToken, trafficAccessToken } = sandbox;
      const identity = { sandboxId: sandboxID, sandboxDomain: domain || undefined, envdVersion, envdAccessToken, trafficAccessToken };
      return new this({ ...config, ...identity }) as InstanceType<S>;
    });
  }
  // biome-ignore-end lint/complexity/noThisInStatic: as above

  override fork(opts?: ForkOptions): Promise<(this | Error)[]> {
    return super.fork(opts); // which calls the static one
  }

  /** Runs a cell, which can call your functions as tools. */
  override async runCode(code: string, opts: CellOptions = {}): Promise<Execution> {
    const language = opts.language?.toLowerCase() ?? "";
    const context = `${this.sandboxId} ${opts.context?.id ?? `default-${LANGUAGES[language] ?? language}`}`;
    checkNotWaiting(context);
    if (!opts.tools) return super.runCode(code, opts);
    if (opts.context && opts.language) throw new InvalidArgumentError("give a context or a language, not both");
    const cell = new ToolCell(context, this.#send, new ToolSet(opts));
    const request = { code, context_id: opts.context?.id, language: opts.language, env_vars: opts.envs };
    const execution = await cell.run(request, opts.timeoutMs ?? DEFAULT_CELL_TIMEOUT_MS, opts as OutputCallbacks, opts.signal);
    return execution as unknown as Execution;
  }

  /** Lists its steps, also for a time after it has ended. */
  timeline(): Promise<Timeline> {
    return readTimeline(this.connectionConfig, this.sandboxId);
  }

  async step(step: number | Step): Promise<Step> {
    return (await callAPI(this.connectionConfig, this.sandboxId, `/timeline/${numberOf(step)}`)).json();
  }

  /** Gives what a step has changed in files, as a unified diff. As bytes it is exact, for git apply. */
  stepDiff(step: number | Step, opts?: { format?: "text" }): Promise<string>;
  stepDiff(step: number | Step, opts: { format: "bytes" }): Promise<Uint8Array>;
  async stepDiff(step: number | Step, opts?: { format?: "text" | "bytes" }): Promise<string | Uint8Array> {
    const diff = await readDiff(this.connectionConfig, this.sandboxId, step);
    return opts?.format === "bytes" ? diff : new TextDecoder().decode(diff);
  }

  /** Gives it the memory and files that it had just after a step, or for 0 at its start. */
  async rewind(step: number | Step): Promise<void> {
    const response = await callAPI(this.connectionConfig, this.sandboxId, "/rewind", { step: numberOf(step) });
    await response.body?.cancel();
  }

  /** Gives an isolate's variables and files as a portable snapshot, which a browser can resume. */
  async exportIsolate(): Promise<Uint8Array<ArrayBuffer>> {
    const response = await succeeded(await this.#send(SNAPSHOT_PATH, { signal: this.connectionConfig.getSignal() }));
    return new Uint8Array(await response.arrayBuffer());
  }

  /** Replaces an isolate's variables and files with those of a portable snapshot. A refusal changes nothing. */
  async importIsolate(snapshot: Uint8Array): Promise<void> {
    if (!(snapshot instanceof Uint8Array)) throw new InvalidArgumentError("a snapshot is a Uint8Array");
    const request = { method: "PUT", body: snapshot as BodyInit, headers: { "Content-Type": "application/octet-stream" } };
    await succeeded(await this.#send(SNAPSHOT_PATH, { ...request, signal: this.connectionConfig.getSignal() }));
  }

  readonly #send: Send = (path, request) =>
    fetch(this.jupyterUrl + path, {
      ...request,
      redirect: "error", // it would take the token along
      headers: {
        "Content-Type": "application/json",
        "E2b-Sandbox-Id": this.sandboxId,
        "E2b-Sandbox-Port": INTERPRETER_PORT,
        "X-Access-Token": this.envdAccessToken ?? "",
        ...request.headers,
      },
    });
}
