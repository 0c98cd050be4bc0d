// Sends text to the host, and describes what cells throw.
import { notInIsolate } from "../shared/advice.js";
import { inspect } from "./inspect.js";
import { host } from "./outside.js";
import { excerpt } from "./sources.js";

const MAX_PRINT_CHARS = 256 << 10;
const MAX_ERROR_CHARS = 256 << 10;

// These stay undefined, since libraries test for them.
const MISSING_GLOBAL =
  /^(Intl|WebAssembly|Atomics|WebSocket|Worker|BroadcastChannel|MessageChannel|EventSource|(?:Writable|Transform|Compression|Decompression|Text(?:En|De)coder)Stream) is not defined$/;
const MISSING_ENCODING = /^The encoding label provided \('(.{1,40})'\) is not supported\.$/;

/**
 * @param {number} stream
 * @param {string} text
 */
export function print(stream, text) {
  for (let start = 0; start < text.length; ) {
    let end = start + MAX_PRINT_CHARS;
    if ((text.codePointAt(end - 1) ?? 0) > 0xffff) end--; // keeps a surrogate pair together
    host.print(stream, text.slice(start, end));
    start = end;
  }
}

/**
 * A script would end here, but this may be from the background work of an earlier cell.
 * @param {unknown} thrown
 */
export function reportUncaught(thrown) {
  print(2, `Uncaught ${describe(thrown).traceback}`);
}

/**
 * Takes anything that can be thrown, whose own code may throw again.
 * @param {any} thrown
 */
export function describe(thrown) {
  try {
    const isErrorLike = typeof thrown?.name === "string" && typeof thrown.message === "string";
    let name = isErrorLike ? thrown.name : "Error";
    let value = clip(isErrorLike ? thrown.message : typeof thrown === "string" ? thrown : inspect(thrown));
    if (!Error.isError(thrown) && typeof thrown?.stack !== "string")
      return { name: clip(name), value, traceback: clip(`${name}: ${value}\n`) };
    if (name === "Error") name = thrown.constructor?.name || name; // few subclasses set their name
    let trace = clip(inspect(thrown));
    // QuickJS lets an async generator or a promise's executor turn this into a rejection.
    if (name === "InternalError" && value === "out of memory") name = "MemoryError";
    const advice = adviceFor(name, value);
    if (advice) {
      trace = trace.replace(value, (message) => message + advice);
      value += advice;
    }
    return { name: clip(`${name}`), value, traceback: `${excerpt(trace)}${trace}\n` };
  } catch {
    return { name: "Error", value: "<the error could not be formatted>", traceback: "Error\n" };
  }
}

/**
 * Gives what to add to an error of the engine's own, if that is about something which an isolate lacks.
 * @type {(name: string, message: string) => string}
 */
function adviceFor(name, message) {
  const global = name === "ReferenceError" && MISSING_GLOBAL.exec(message);
  if (global) return `: ${notInIsolate(global[1])}`;
  const encoding = name === "RangeError" && MISSING_ENCODING.exec(message);
  return encoding ? ` (${notInIsolate(`encoding ${encoding[1]}`)})` : "";
}

/** @param {string} text */
function clip(text) {
  if (text.length <= MAX_ERROR_CHARS) return text;
  const half = MAX_ERROR_CHARS / 2;
  return `${text.slice(0, half)}\n[${text.length - 2 * half} characters left out]\n${text.slice(-half)}`;
}
