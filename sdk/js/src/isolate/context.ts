// A context's event loop: its cells, one at a time, and the timers and calls that outlast a turn.

import type { Execution } from "../execution.js";
import type { Outcome } from "../tools.js";
import type { Cell } from "./cell.js";
import { answerFetch, type FetchPolicy, MAX_FETCHES_AT_ONCE } from "./network.js";
import { type Call, type Event, type TurnEnd, TurnError, type TurnLimits } from "./protocol.js";
import { backgroundTimer, closedError, type Runner } from "./runner.js";
import { Slots } from "./slots.js";

// As on a server, a cell waits this long for its background work.
const LINGER_MS = 3000;

export type Language = "javascript" | "typescript";

/** One interpreter, with variables of its own. */
export interface ContextInfo {
  id: string;
  language: Language;
  cwd: string;
  /** How many cells it has run. */
  count: number;
}

/** What the page has chosen for an isolate. No snapshot can change it. */
export interface Settings {
  cpuMs: number;
  memoryBytes: number;
  outputCharacters: number;
  fetch: FetchPolicy;
  envs: Record<string, string>;
}

export class Context {
  readonly #cells = new Slots(1);
  readonly #fetchSlots = new Slots(MAX_FETCHES_AT_ONCE);
  readonly #fetches = new Map<number, AbortController>();
  /** For the next turn. */
  #events: Event[] = [];
  #turns?: Promise<void>;
  #timer?: ReturnType<typeof setTimeout>;
  /** When the saved state wants its next timer event, as of performance.now. */
  #timerDue?: number;
  /** The cell whose turn it is. It has not started until its event is in a turn. */
  #current?: { cell: Cell; hasStarted: boolean; resolve(): void; reject(error: unknown): void };
  #areTimersHeld = false;
  #isClosed = false;

  constructor(
    readonly info: ContextInfo,
    private readonly runner: Runner,
    private readonly settings: Settings,
  ) {}

  /** Says that the state is a copy: its cell is interrupted, and its calls fail. Its timers go on, if one is due. */
  becomeCopy(timerDue?: number) {
    this.#events.push([{ type: "cancel" }], [{ type: "copy" }]);
    this.#timerDue = timerDue;
    this.#armTimer();
  }

  get timerDue(): number | undefined {
    return this.#timerDue;
  }

  /** Runs a turn now, and rejects if the state cannot be run. */
  async load() {
    this.#finishTurn(
      await this.runner.turn({ context: this.info.id, events: this.#events.splice(0), limits: () => this.#limits(), print() {} }),
    );
  }

  async run(cell: Cell, language: Language): Promise<Execution> {
    if (this.#current?.cell.tools.isCalling) {
      throw new Error("a tool cannot run a cell in the context that is waiting for it; use a fork");
    }
    return this.#cells.run(async () => {
      this.runner.checkOpen();
      if (cell.options.signal?.aborted) {
        cell.fail({ name: "Interrupted", message: "the cell was interrupted before it ran" });
        return cell.finish();
      }
      this.#areTimersHeld = false;
      const count = ++this.info.count;
      const tools = cell.tools.declarations.map(({ name, description }) => ({ name, description }));
      const event = {
        count,
        language,
        cwd: this.info.cwd,
        lingerMs: LINGER_MS,
        sandboxEnv: this.settings.envs,
        env: cell.options.envs,
        tools,
      };
      try {
        await new Promise<void>((resolve, reject) => {
          this.#current = { cell, hasStarted: false, resolve, reject };
          cell.start(() => this.#send([{ type: "cancel" }]));
          cell.add({ type: "number_of_executions", execution_count: count });
          this.#send([{ type: "cell", ...event }, cell.code]);
        });
      } finally {
        cell.end();
      }
      return cell.finish();
    });
  }

  close() {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    for (const fetch of this.#fetches.values()) fetch.abort();
    this.#current?.reject(closedError());
  }

  #send(event: Event) {
    if (this.#isClosed) return;
    this.#events.push(event);
    this.#turns ??= this.#runTurns();
  }

  async #runTurns() {
    do {
      // A cell gets a turn of its own, so that what came before it is neither its output nor its time.
      const at = this.#events.findIndex(([event]) => event.type === "cell");
      if (at === 0 && this.#current) this.#current.hasStarted = true;
      await this.#turn(this.#events.splice(0, at > 0 ? at : this.#events.length));
    } while (this.#events.length > 0 && !this.#isClosed);
    this.#turns = undefined;
  }

  async #turn(events: Event[]) {
    const current = this.#current?.hasStarted ? this.#current : undefined;
    const cell = current?.cell;
    try {
      const end = await this.runner.turn({
        context: this.info.id,
        events,
        limits: () => this.#limits(cell),
        print: (printed) => cell?.print(printed),
        interrupted: cell?.interrupted.signal,
      });
      this.#finishTurn(end, cell);
      if (!end.hasCellEnded) return;
      current?.resolve();
    } catch (error) {
      if (error instanceof TurnError) {
        cell?.fail(error);
        current?.resolve();
      } else {
        this.#current?.reject(error);
        this.#current = undefined;
        this.#events = this.#events.filter(([event]) => event.type !== "cell");
      }
      this.#recover(events);
    }
    if (!current || this.#current !== current) return;
    this.#current = undefined;
    this.#armTimer(); // in the background now
  }

  /** The state is as before a failed turn, and may wait for the events that the turn had. */
  #recover(lost: Event[]) {
    const types = lost.map(([event]) => event.type);
    // A timer would only fail again, so it waits for the next cell.
    this.#areTimersHeld ||= types.includes("timer");
    this.#armTimer();
    if (!types.includes("cell") && !types.includes("copy")) this.#events.unshift([{ type: "cancel" }], [{ type: "copy" }]);
  }

  #limits(cell?: Cell): TurnLimits {
    const { cpuMs, memoryBytes, outputCharacters } = this.settings;
    return {
      runMs: Math.max(0, Math.min(cpuMs - (cell?.ranMs ?? 0), cell?.remainingMs ?? cpuMs)),
      memoryBytes,
      outputCharacters: outputCharacters - (cell?.outputCharacters ?? 0),
    };
  }

  #finishTurn(end: TurnEnd, cell?: Cell) {
    if (this.#isClosed) return;
    if (cell) {
      cell.ranMs += end.ranMs;
      cell.outputCharacters += end.outputCharacters;
    }
    this.#timerDue = end.waitMs >= 0 ? performance.now() + end.waitMs : undefined;
    this.#armTimer();
    // A cell that has been told to end starts no more tools.
    const tools = end.hasCellEnded || cell?.interrupted.signal.aborted ? undefined : cell?.tools;
    for (const call of end.calls) {
      if (call.type === "fetch") void this.#fetch(call);
      else if (call.type === "abortFetch") this.#fetches.get(call.id)?.abort();
      else void tools?.call(call.name, call.positional).then((outcome) => this.#answerTool(call.id, outcome));
    }
  }

  #answerTool(id: number, outcome: Outcome) {
    this.#send("result" in outcome ? [{ type: "tool", id }, outcome.result] : [{ type: "tool", id, ...outcome }]);
  }

  async #fetch({ id, request, body }: Call & { type: "fetch" }) {
    const stop = new AbortController();
    this.#fetches.set(id, stop);
    await this.#fetchSlots.run(async () => {
      this.#send(await answerFetch(this.settings.fetch, id, request, body, stop));
      this.#fetches.delete(id);
      await this.#turns; // so that answers do not pile up while code computes
    });
  }

  #armTimer() {
    clearTimeout(this.#timer);
    if (this.#timerDue === undefined || this.#areTimersHeld || this.#isClosed) return;
    const start = this.#current ? setTimeout : backgroundTimer;
    this.#timer = start(() => this.#send([{ type: "timer" }]), Math.min(this.#timerDue - performance.now(), 2 ** 31 - 1));
  }
}
