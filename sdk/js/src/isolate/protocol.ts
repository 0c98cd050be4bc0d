// What the page and its worker say to each other. As on a server, the page keeps the state, and the worker only runs it.
// A turn gives one context some events, and runs it until it can only wait.

import type { Change, DirectoryNode } from "./filetree.js";

/** A context's state is its engine's memory, in pages of this size. None ever changes, so forks share them. */
export const PAGE_BYTES = 64 << 10;

/** The allocator's own needs and its gaps come on top of the limit on memory, and this bounds the whole, as on a server. */
export const maxStateBytes = (memoryBytes: number) => 1.5 * memoryBytes + (16 << 20);

export interface Failure {
  name: string;
  message: string;
}

/** A HostEvent of node/worker/quickjs/runtime/abi.d.ts, and its payload. */
export type Event = [
  event: { type: "cell" | "tool" | "fetch" | "timer" | "cancel" | "copy"; [field: string]: unknown },
  payload?: string | Uint8Array,
];

export interface Turn {
  context: string;
  /** The context's state, if the worker lacks it. With no pages, the context has run nothing. */
  pages?: Uint8Array[];
  /** All files for a new worker, and else what has changed since its last turn. */
  files: { root: DirectoryNode; capacity: number } | Change[];
  events: Event[];
  limits: TurnLimits;
}

export interface TurnLimits {
  runMs: number;
  memoryBytes: number;
  outputCharacters: number;
}

/** Output is sent at once. All else that a turn does takes effect at its end, or not at all. */
export type Printed =
  | { type: "stdout" | "stderr"; text: string }
  | { type: "result"; text: string; json: string }
  | { type: "error"; name: string; value: string; traceback: string };

export type Call =
  | { type: "tool"; id: number; name: string; positional: string }
  | { type: "fetch"; id: number; request: string; body: Uint8Array }
  | { type: "abortFetch"; id: number };

export interface TurnEnd {
  type: "end";
  /** The pages that have changed, by number. */
  pages: Map<number, Uint8Array>;
  files: Change[];
  calls: Call[];
  hasCellEnded: boolean;
  /** Until a timer is due, or -1. */
  waitMs: number;
  ranMs: number;
  outputCharacters: number;
}

export type WorkerMessage =
  | Printed
  /** The engine is loaded, so the turn's time counts from now. */
  | { type: "running" }
  | TurnEnd
  /** The turn has left no state, and the worker is of no more use. */
  | ({ type: "failed" } & Failure);

export const undone = (why: string) => `${why}, so what the code had done since it last waited is undone`;

/** Ends a turn that has left no state. */
export class TurnError extends Error {
  constructor(name: string, message: string) {
    super(message);
    this.name = name;
  }
}
