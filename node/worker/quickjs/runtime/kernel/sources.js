// Knows the text of cells and of TypeScript modules, so that a stack names the lines that their author wrote.
import { host, newError } from "./outside.js";

// The oldest texts are forgotten beyond this. Their frames then have QuickJS's line numbers, and no excerpt.
const MAX_KEPT_CHARS = 2 << 20;
const BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const FRAME = /^ {4}at (?:(.*?) \()?([^(].*?):(\d+):(\d+)\)?$/;

/** The name of the runtime's own code in stacks. */
const RUNTIME = "skerry:";

/** @type {Map<string, { text: string, mappings: string, indent: number }>} by QuickJS's name for the code */
const sources = new Map();
let keptChars = 0;

/**
 * @param {string} name
 * @param {string} text
 * @param {string} mappings
 * @param {number} indent is how much was put before the first line
 */
export function remember(name, text, mappings = "", indent = 0) {
  forget(name);
  while (sources.size > 0 && keptChars + text.length > MAX_KEPT_CHARS) forget(sources.keys().next().value ?? "");
  sources.set(name, { text, mappings, indent });
  keptChars += text.length + mappings.length + name.length;
}

/** @param {string} name */
function forget(name) {
  const source = sources.get(name);
  if (!source) return;
  keptChars -= source.text.length + source.mappings.length + name.length;
  sources.delete(name);
}

/**
 * @param {string} text
 * @param {string} name
 */
export function transpile(text, name) {
  /** @type {Transpiled} */
  const { code = "", mappings, error } = JSON.parse(host.transpile(text, shown(name)));
  if (!error) return { code, mappings };
  const stack = `SyntaxError: ${error.message}\n    at ${shown(name)}:${error.line}`;
  throw Object.defineProperty(newError("SyntaxError", error.message), "stack", { value: stack, writable: true, configurable: true });
}

/**
 * A module's name ends in a number, which tells one version of its file from another.
 * @param {string} name
 */
export const shown = (name) => name.replace(/\?\d+$/, "");

/**
 * Makes a stack like Node's of one from QuickJS, which has only frames.
 * @param {any} error
 * @param {unknown} frames
 */
export function fullStack(error, frames) {
  if (typeof frames !== "string" || (frames !== "" && !frames.startsWith("    at "))) return frames;
  const lines = [Error.prototype.toString.call(error)];
  let natives = []; // are left out with the runtime's frames, if it called them
  for (const frame of frames.split("\n")) {
    const [, within, name, line, column] = FRAME.exec(frame) ?? [];
    if (frame.endsWith("(native)")) {
      natives.push(frame);
      continue;
    }
    if (name && !name.startsWith(RUNTIME)) {
      const place = `${shown(name)}:${originalLine(name, Number(line), Number(column))}`;
      lines.push(
        ...natives,
        !within || within === "<eval>" || within === "<anonymous>" ? `    at ${place}` : `    at ${within} (${place})`,
      );
    }
    natives = [];
  }
  return lines.join("\n");
}

/**
 * Gives the first line of a cell that a stack names, under its place.
 * @param {string} stack
 */
export function excerpt(stack) {
  const [, name, line] = /^ +at (?:.*\()?(cell-\d+\.[jt]s):(\d+)/m.exec(stack) ?? [];
  const text = sources.get(name)?.text.split("\n", Number(line))[Number(line) - 1];
  return text === undefined ? "" : `${name}:${line}\n    ${text.trim().slice(0, 500)}\n`;
}

/**
 * Lines and columns start at 1 here, and at 0 in a source map.
 * @param {string} name
 * @param {number} line
 * @param {number} column
 */
function originalLine(name, line, column) {
  const source = sources.get(name);
  if (!source?.mappings) return line;
  const wanted = column - 1 - (line === 1 ? source.indent : 0);
  let original = 0;
  for (const [index, segments] of source.mappings.split(";", line).entries()) {
    let generated = 0;
    for (const [order, segment] of segments.split(",").entries()) {
      const [columns = 0, , lines = 0] = numbersIn(segment);
      generated += columns;
      if (index === line - 1 && order > 0 && generated > wanted) break;
      original += lines;
    }
  }
  return original + 1;
}

/** @param {string} segment has numbers in the variable-length form of source maps */
function numbersIn(segment) {
  const numbers = [];
  for (let i = 0, value = 0, shift = 0; i < segment.length; i++) {
    const digit = BASE64.indexOf(segment[i]);
    value |= (digit & 31) << shift;
    shift += 5;
    if (digit & 32) continue;
    numbers.push(value & 1 ? -(value >> 1) : value >> 1);
    value = 0;
    shift = 0;
  }
  return numbers;
}
