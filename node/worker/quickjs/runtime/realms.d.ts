// The runtime has two halves. The kernel runs cells, timers and modules in a realm of its own, whose globals and
// prototypes no cell can change. The library defines what cells see, such as console and fetch, in the cells' realm.

/** What the kernel gives the library. */
type Kernel = typeof import("./kernel/services.js");

/** What the library gives the kernel: parts of the cells' realm, as they were before any cell ran. */
interface Library {
  global: Record<string, unknown>;
  env: Record<string, string>;
  /** Modules by their names, without "node:". */
  builtins: { util: { inspect: unknown } } & Record<string, object>;
  errors: { Error: ErrorConstructor; SyntaxError: ErrorConstructor; TypeError: ErrorConstructor };
  parseJSON(text: string): object;
  decode(bytes: Uint8Array): string;
  byteLength(text: string): number;
  newBytes(length: number): Uint8Array;
  newTool(name: string, description: string, call: (positional: unknown[], settle: Settle) => void): unknown;
  newModule(path: string): { exports: unknown; require: unknown };
}

/** Takes the outcome of a call. */
type Settle = (error: Failure | undefined, payload?: unknown, event?: unknown) => void;

interface InspectOptions {
  depth?: number | null;
  breakLength?: number;
  maxArrayLength?: number | null;
  maxStringLength?: number | null;
  compact?: boolean | number;
  sorted?: boolean;
}

// QuickJS has these, and TypeScript does not declare them yet.
interface Uint8Array<TArrayBuffer extends ArrayBufferLike> {
  toBase64(options?: { alphabet?: string; omitPadding?: boolean }): string;
  toHex(): string;
}

interface Uint8ArrayConstructor {
  fromBase64(text: string): Uint8Array<ArrayBuffer>;
  fromHex(text: string): Uint8Array<ArrayBuffer>;
}
