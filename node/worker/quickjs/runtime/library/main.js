// Defines the globals and the built-in modules of the cells' realm.
//
// In this folder a global's name means what it did before the runtime started: bundle.go sees to that.
import { Blob, File, FormData } from "./blobs.js";
import { Buffer, decode, encode } from "./buffer.js";
import { console } from "./console.js";
import { nodeCrypto } from "./crypto.js";
import { AbortController, AbortSignal, Event, EventTarget } from "./events.js";
import { fetch, Request, Response } from "./fetch.js";
import { fs } from "./fs.js";
import { connect, kernel, properties, showAs } from "./kernel.js";
import { replaceLocaleMethods } from "./locale.js";
import { path, url } from "./path.js";
import { performance, process } from "./process.js";
import { ReadableStream } from "./streams.js";
import { queueMicrotask, promises as timerPromises, timers } from "./timers.js";
import { newTool, ToolError } from "./tools.js";
import { util } from "./util.js";

/** @param {string | undefined} file is undefined for cells */
function newModule(file) {
  /** @param {string} specifier */
  const require = (specifier) => kernel.requireFrom(`${specifier}`, file);
  /** @param {string} specifier */
  require.resolve = (specifier) => kernel.resolveRequire(`${specifier}`, file);
  return { id: file ?? ".", filename: file, exports: {}, require };
}

/** @param {string | URL} file */
const createRequire = (file) => newModule(`${file}`.startsWith("file:") ? url.fileURLToPath(file) : `${file}`).require;

// QuickJS's stacks have only frames, with the lines of the code as it was rewritten.
function replaceStackGetter() {
  const native = Object.getOwnPropertyDescriptor(Error.prototype, "stack");
  const framesOf = Function.prototype.call.bind(/** @type {Function} */ (native?.get));
  Object.defineProperty(Error.prototype, "stack", {
    ...native,
    get() {
      return kernel.fullStack(this, framesOf(this));
    },
  });
}

function defineGlobals() {
  const module = newModule(undefined);
  const globals = {
    ...{ AbortController, AbortSignal, Blob, Buffer, Event, EventTarget, File, FormData, ReadableStream, Request, Response, ToolError },
    ...{ console, fetch, performance, process, queueMicrotask, ...timers },
    ...{ global: globalThis, self: globalThis, module, exports: module.exports, require: Object.assign(module.require, { main: module }) },
  };
  for (const [name, value] of Object.entries(globals)) {
    Object.defineProperty(globalThis, name, { value, writable: true, enumerable: false, configurable: true });
  }
}

/**
 * @param {Kernel} services
 * @returns {Library}
 */
export function start(services) {
  connect(services);
  defineGlobals();
  replaceStackGetter();
  replaceLocaleMethods();
  showAs(URL, properties("href origin protocol username password host hostname port pathname search searchParams hash"));
  showAs(URLSearchParams, Object.fromEntries);
  showAs(Headers, Object.fromEntries);
  return {
    global: globalThis,
    env: process.env,
    builtins: {
      buffer: { Buffer, Blob, File, atob, btoa },
      crypto: nodeCrypto,
      fs,
      "fs/promises": fs.promises,
      module: { createRequire },
      path,
      "path/posix": path,
      process,
      timers,
      "timers/promises": timerPromises,
      url,
      util,
    },
    errors: { Error, SyntaxError, TypeError },
    parseJSON: JSON.parse,
    decode,
    byteLength: (text) => encode(text).length,
    newBytes: (length) => new Uint8Array(length),
    newTool,
    newModule,
  };
}
