// One context's QuickJS: its memory, and the calls between it and its host.

import { extensions, freshState, layout, wasm } from "skerry:engine";
import { JSException, JSValueHandle, QuickJS } from "quickjs-wasi";
import { PAGE_BYTES } from "../isolate/protocol.js";

const WASI_BAD_FILE = 8;

export type HostFunctions = Record<keyof Host, (...args: JSValueHandle[]) => unknown>;

/** What the engine calls while it runs. */
export interface Driver {
  readonly host: HostFunctions;
  /** The engine asks this every so often. */
  poll(): boolean;
  hasToStop(): boolean;
}

async function inflate(base64: string): Promise<ArrayBuffer> {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

const compile = async (base64: string) => WebAssembly.compile(await inflate(base64));

const compileExtension = async ({ name }: { name: string }) => ({ name, wasm: await compile(extensions[name]) });

let compiled: Promise<[WebAssembly.Module, { name: string; wasm: WebAssembly.Module }[]]> | undefined;

export class Engine {
  #vm!: QuickJS;
  #driver!: Driver;
  /** The state as the page has it. */
  readonly #saved: Uint8Array[];
  /** The handles that host functions have returned, which quickjs-wasi does not free. */
  readonly #returned: JSValueHandle[] = [];

  private constructor(pages: Uint8Array[]) {
    this.#saved = pages;
  }

  /** With no pages, it has run nothing. */
  static async restore(pages: Uint8Array[]): Promise<Engine> {
    compiled ??= Promise.all([compile(wasm), Promise.all(layout.extensions.map(compileExtension))]);
    const fresh = pages.length === 0 ? new Uint8Array(await inflate(freshState)) : undefined;
    const memory = new Uint8Array(layout.stackPointer + (fresh?.length ?? pages.length * PAGE_BYTES));
    for (const [i, part] of (fresh ? [fresh] : pages).entries()) memory.set(part, layout.stackPointer + i * PAGE_BYTES);

    const engine = new Engine(pages);
    const [main, others] = await compiled;
    const text = (name: "resolve" | "load", ...args: string[]) => engine.call(name, ...args).consume(String);
    engine.#vm = await QuickJS.restore(
      { ...layout, memory },
      {
        wasm: main,
        extensions: others,
        timezoneOffset: 0,
        wasi: () => ({ fd_write: () => WASI_BAD_FILE }), // or it would write to the page's console
        interruptHandler: () => engine.#driver.poll(),
        moduleLoader: { normalize: (base, specifier) => text("resolve", base, specifier), load: (name) => text("load", name) },
        onUnhandledRejection: (promise, reason, isHandled) => engine.#trackRejection(promise, reason, isHandled),
      },
    );
    return engine;
  }

  get exports(): ReturnType<QuickJS["_getExports"]> {
    return this.#vm._getExports();
  }

  get stateBytes(): number {
    return this.exports.memory.buffer.byteLength - layout.stackPointer;
  }

  /** Lets work run the engine, with fresh randomness. If it throws, the state is lost. */
  drive<T>(driver: Driver, work: () => T): T {
    this.#driver = driver;
    for (const [name, serve] of Object.entries(driver.host)) {
      this.#vm.registerHostCallback(name, (...args) => {
        this.#freeReturned();
        // The next poll may be thousands of slow calls away.
        if (driver.hasToStop()) throw new Error("the code has to stop");
        const handle = this.#toHandle(serve(...args));
        this.#returned.push(handle);
        return handle;
      });
    }
    crypto.getRandomValues(new Uint8Array(this.exports.memory.buffer, layout.randomStatePtr, 8))[0] |= 1;
    const outcome = work();
    this.#freeReturned();
    return outcome;
  }

  /** Gives the pages that have changed since the last call, by number. */
  changedPages(): Map<number, Uint8Array> {
    const changed = new Map<number, Uint8Array>();
    for (let number = 0; number * PAGE_BYTES < this.stateBytes; number++) {
      const page = new Int32Array(this.exports.memory.buffer, layout.stackPointer + number * PAGE_BYTES, PAGE_BYTES / 4);
      if (this.#saved[number] && isSame(page, new Int32Array(this.#saved[number].buffer))) continue;
      this.#saved[number] = new Uint8Array(page.slice().buffer);
      changed.set(number, this.#saved[number]);
    }
    return changed;
  }

  /** Calls the runtime. What that throws becomes a JSException. */
  call(method: keyof Runtime, ...args: unknown[]): JSValueHandle {
    const made: JSValueHandle[] = [];
    const own = (handle: JSValueHandle) => made[made.push(handle) - 1];
    try {
      const runtime = own(this.wrap(this.exports.qjs_get_checkpoint_helper()));
      const handles = args.map((arg) => (arg instanceof JSValueHandle ? arg : own(this.#toHandle(arg))));
      return this.#vm.callFunction(own(runtime.getProp(method)), runtime, ...handles);
    } finally {
      for (const handle of made) handle.dispose();
    }
  }

  /** If the code throws, the handle is an exception, which a host function can return as it is. */
  evaluate(code: string, filename: string, flags: number): JSValueHandle {
    const [source, name] = [this.#vm._writeString(code), this.#vm._writeString(filename)];
    const result = this.exports.qjs_eval(source.ptr, source.len, name.ptr, flags);
    this.exports.wasm_free(source.ptr);
    this.exports.wasm_free(name.ptr);
    return this.wrap(result);
  }

  /** Takes over a value that an export has returned. */
  wrap(pointer: number): JSValueHandle {
    return new JSValueHandle(this.#vm, pointer);
  }

  #trackRejection(promise: JSValueHandle, reason: JSValueHandle, isHandled: boolean) {
    if (this.#driver.hasToStop()) return;
    try {
      this.call("rejection", promise, reason, Number(isHandled)).dispose();
    } catch (error) {
      if (!(error instanceof JSException)) throw error;
      error.dispose(); // QuickJS has no way to hear of it, so the rejection goes unreported
    }
  }

  #toHandle(value: unknown): JSValueHandle {
    if (value instanceof JSValueHandle) return value;
    if (typeof value === "number") return this.#vm.newNumber(value);
    if (typeof value === "string") return this.#vm.newString(value);
    return value instanceof Uint8Array ? this.#vm.newUint8Array(value) : this.#vm.undefined;
  }

  #freeReturned() {
    for (const handle of this.#returned.splice(0)) handle.dispose();
  }
}

function isSame(a: Int32Array, b: Int32Array): boolean {
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i]) return false;
  return true;
}
