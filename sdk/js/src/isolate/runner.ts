// Keeps an isolate's state, and has a worker run its turns. The worker can be terminated at any time.

import type { FileTree } from "./filetree.js";
import { type Event, type Printed, type Turn, type TurnEnd, TurnError, type TurnLimits, undone, type WorkerMessage } from "./protocol.js";

/** How long an engine has to stop by itself, which keeps what its turn has done. */
const GRACE_MS = 1000;
/** A worker cannot hear of an interrupt while it runs, so this only lets a short turn finish. */
const INTERRUPT_GRACE_MS = 200;
const START_TIMEOUT_MS = 120_000;
const IDLE_MS = 30_000;

/** What is needed of a Web Worker, or of a thread of Node.js. */
export interface Thread {
  post(turn: Turn): void;
  terminate(): void;
}

export type StartThread = (onMessage: (message: WorkerMessage) => void, onError: (error: Error) => void) => Promise<Thread>;

export interface TurnRequest {
  context: string;
  events: Event[];
  /** It is asked once the turn can start. */
  limits(): TurnLimits;
  print(output: Printed): void;
  interrupted?: AbortSignal;
}

/** A timer that keeps no Node.js process alive. */
export function backgroundTimer(callback: () => void, ms: number): ReturnType<typeof setTimeout> {
  const timer = setTimeout(callback, Math.min(ms, 2 ** 31 - 1));
  timer.unref?.();
  return timer;
}

export const closedError = () => new Error("the isolate has been closed");

export class Runner {
  #thread?: Promise<Thread>;
  /** The contexts whose state the worker has. */
  readonly #loaded = new Set<string>();
  #listener?: { message(message: WorkerMessage): void; fail(error: Error): void };
  #queue: Promise<unknown> = Promise.resolve();
  #idle?: ReturnType<typeof setTimeout>;
  #isClosed = false;

  constructor(
    private readonly startThread: StartThread,
    readonly files: FileTree,
    /** Each context's pages, as of its last turn's end. */
    readonly states: Map<string, readonly Uint8Array[]>,
  ) {}

  checkOpen() {
    if (this.#isClosed) throw closedError();
  }

  /** Runs work once no turn does, and no earlier work. */
  exclusively<T>(work: () => T | Promise<T>): Promise<T> {
    const done = this.#queue.then(() => {
      this.checkOpen();
      return work();
    });
    this.#queue = done.catch(() => undefined);
    return done;
  }

  /** If it rejects, the state and the files are as they were before. */
  turn(request: TurnRequest): Promise<TurnEnd> {
    return this.exclusively(async () => {
      clearTimeout(this.#idle);
      try {
        const end = await this.#run(request);
        const pages = [...(this.states.get(request.context) ?? [])];
        for (const [number, page] of end.pages) pages[number] = page;
        this.states.set(request.context, pages);
        this.files.apply(end.files);
        this.#idle = backgroundTimer(() => this.#terminate(), IDLE_MS);
        return end;
      } catch (error) {
        this.#terminate();
        throw error;
      }
    });
  }

  close() {
    this.#isClosed = true;
    clearTimeout(this.#idle);
    this.#listener?.fail(closedError());
    this.#terminate();
  }

  #terminate() {
    this.#thread?.then(
      (thread) => thread.terminate(),
      () => undefined,
    );
    this.#thread = undefined;
    this.#loaded.clear();
  }

  #start(): Promise<Thread> {
    const thread: Promise<Thread> = this.startThread(
      (message) => this.#thread === thread && this.#listener?.message(message),
      (error) => {
        if (this.#thread !== thread) return;
        this.#listener?.fail(error);
        this.#terminate();
      },
    );
    return thread;
  }

  async #run({ context, events, limits: limitsNow, print, interrupted }: TurnRequest): Promise<TurnEnd> {
    const changes = this.files.takeChanges();
    const files = this.#thread ? changes : { root: this.files.root, capacity: this.files.capacity };
    const pages = this.#loaded.has(context) ? undefined : [...(this.states.get(context) ?? [])];
    this.#loaded.add(context);
    this.#thread ??= this.#start();
    const thread = this.#thread;

    const timers: ReturnType<typeof setTimeout>[] = [];
    const over = new AbortController();
    try {
      return await new Promise<TurnEnd>((resolve, reject) => {
        const giveUp = (ms: number, error: Error) => timers.push(setTimeout(reject, Math.min(ms, 2 ** 31 - 1), error));
        const interrupt = () => giveUp(INTERRUPT_GRACE_MS, new TurnError("Interrupted", undone("the cell was interrupted while it ran")));
        const limits = limitsNow();
        giveUp(START_TIMEOUT_MS, new Error("the isolate's worker has not started"));
        this.#listener = {
          fail: reject,
          message(message) {
            if (message.type === "end") resolve(message);
            else if (message.type === "failed") reject(new TurnError(message.name, message.message));
            else if (message.type !== "running") print(message);
            else {
              clearTimeout(timers[0]);
              giveUp(limits.runMs + GRACE_MS, new TurnError("TimeoutError", undone("the engine would not stop at the time limit")));
              if (interrupted?.aborted) interrupt();
              else interrupted?.addEventListener("abort", interrupt, { signal: over.signal });
            }
          },
        };
        thread.then((started) => started.post({ context, pages, files, events, limits })).catch(reject);
      });
    } finally {
      this.#listener = undefined;
      over.abort();
      for (const timer of timers) clearTimeout(timer);
    }
  }
}
