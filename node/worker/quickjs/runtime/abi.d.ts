// How the runtime, which runs inside QuickJS, meets its host. The Go package above this folder is one host, and
// sdk/js is the other. A memory moves between hosts whose Layout has the same `engine`, so any change here that
// an older memory or host would not understand needs a new number in that name.
//
// A host never evaluates the runtime's source. It restores a memory that has the runtime in it already: a fresh one,
// which `go run ./node/worker/quickjs/fresh` writes, or one that a host has saved between two turns.
//
// A turn goes like this:
//
//  1. Write 8 random bytes, not all zero, at Layout.randomStatePtr. Set the limits on memory and stack.
//  2. For each event, call Runtime.event, and run all pending jobs.
//  3. Call Runtime.idle. While it gives AGAIN, run all pending jobs, and call it again.
//
// If a call or a job throws, which only an interrupt or a lack of memory should make it do, then:
//
//  1. Set the stack's limit to 1 byte, and run all pending jobs. They fail at once. Do not call Runtime.rejection.
//  2. Put that limit back, stop interrupting, and allow some more memory.
//  3. Call Runtime.stop. Then give the events that are left, unless one is a cell, and end the turn with Runtime.wait.
//
// If one of those throws too, or if the turn's cell has not ended by then, go back to the memory from before the turn.
//
// Local time is UTC. Both of WASI's clocks are the wall clock.

/** The file layout.json. All but `engine` and `randomStatePtr` is as in a snapshot of quickjs-wasi. */
interface Layout {
  /** Such as "quickjs-wasi-3.11.1/abi-1". */
  engine: string;
  /** The stack lies below this, and is dead between turns. A saved state is the memory from here to its end. */
  stackPointer: number;
  runtimePtr: number;
  contextPtr: number;
  /** The state of Math.random. */
  randomStatePtr: number;
  extensions: { name: string; memoryBase: number; tableBase: number; initFn: string }[];
}

/** What the host calls. The export `qjs_get_checkpoint_helper` gives this object. */
interface Runtime {
  /** Takes a HostEvent as JSON. `payload` is a cell's code, a tool's result as JSON, or a response's body. */
  event(json: string, payload?: string | Uint8Array): void;
  /** Gives -2 (AGAIN), or else what `wait` gives. */
  idle(): number;
  /** Gives the milliseconds until a "timer" event is wanted, or -1 if none is. */
  wait(): number;
  /** Ends the cell with this error, or else says on stderr that background work was stopped. */
  stop(name: "Interrupted" | "TimeoutError" | "MemoryError", message: string): void;
  /** These three serve QuickJS's module loader and rejection tracker. What the first two throw is thrown on. */
  resolve(base: string, specifier: string): string;
  load(name: string): string;
  rejection(promise: unknown, reason: unknown, handled: boolean): void;
}

type HostEvent =
  | CellEvent
  | { type: "tool"; id: number; error?: Failure }
  | FetchOutcome
  | { type: "timer" }
  /** Ends the waiting cell, if there is one, with the error Interrupted. */
  | { type: "cancel" }
  /** This memory is a copy, or has moved: the calls that were waiting fail. */
  | { type: "copy" };

interface CellEvent {
  type: "cell";
  count: number;
  language: "javascript" | "typescript";
  cwd: string;
  /** For how long the cell waits for its background work. */
  lingerMs: number;
  sandboxEnv?: Record<string, string>;
  /** For this cell only. */
  env?: Record<string, string>;
  tools?: { name: string; description?: string }[];
}

interface FetchOutcome {
  type: "fetch";
  id: number;
  /** If this is set, nothing below is. */
  error?: Failure;
  status?: number;
  statusText?: string;
  url?: string;
  redirected?: boolean;
  /** Each character of a value stands for one byte. */
  headers?: [string, string][];
}

interface Failure {
  name: string;
  message: string;
}

/** What the runtime calls: host functions of quickjs-wasi, by these names. Only `evaluate` may throw. */
interface Host {
  /** 1 is stdout, and 2 is stderr. A text has at most 256 Ki characters. */
  print(stream: number, text: string): void;
  /** The cell's last value. `json` is empty unless that is a plain object or an array that JSON can hold. */
  result(text: string, json: string): void;
  error(name: string, value: string, traceback: string): void;
  /** The cell has ended. */
  end(): void;
  /** `positional` is a JSON array. */
  callTool(id: number, name: string, positional: string): void;
  /** `request` is a FetchRequest as JSON. */
  fetch(id: number, request: string, body: Uint8Array): void;
  abortFetch(id: number): void;
  /** Takes a FileRequest as JSON, and gives a FileResponse as JSON, or the bytes if a read succeeds. */
  file(request: string, data?: Uint8Array): string | Uint8Array;
  /** Strips TypeScript's types, and keeps imports that are not used. Gives a Transpiled as JSON. */
  transpile(code: string, filename: string): string;
  /** These three are the exports qjs_eval, qjs_promise_state and qjs_promise_result. */
  evaluate(code: string, filename: string, flags: number): unknown;
  promiseState(promise: unknown): number;
  promiseResult(promise: unknown): unknown;
}

interface FetchRequest {
  method: string;
  url: string;
  /** Each character of a value stands for one byte. */
  headers: [string, string][];
  redirect: "follow" | "manual" | "error";
}

interface FileRequest {
  /** A read gives the bytes from `offset`. It may stop after 8 MiB or more, and gives fewer only at the file's end. */
  op: "read" | "write" | "append" | "stat" | "list" | "mkdir" | "remove" | "rename";
  /** Absolute and clean, as is `to`. */
  path: string;
  to?: string;
  recursive?: boolean;
  offset?: number;
}

interface FileResponse {
  /** Its name is that of an errno, such as "ENOENT". */
  error?: Failure;
  /** One for "stat", and a directory's for "list". */
  entries?: FileEntry[];
}

interface FileEntry {
  name: string;
  isDir: boolean;
  size: number;
  modifiedMs: number;
  mode: number;
}

interface Transpiled {
  code?: string;
  /** The `mappings` of a source map. Without them, lines have kept their numbers. */
  mappings?: string;
  /** Lines start at 1. */
  error?: { message: string; line: number };
}
