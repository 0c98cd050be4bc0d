// Keeps the working directory, process.env and the origin of performance.now.
import { define, library } from "./outside.js";

let directory = "/";
let givenDirectory = "";
/** @type {Map<string, string>} */
const givenVariables = new Map();
/** @type {[string, PropertyDescriptor | undefined][]} what the running cell's own variables hide */
let hidden = [];
let origin = 0;

export const cwd = () => directory;

/** @param {string} path */
export function chdir(path) {
  directory = path;
}

export const timeOrigin = () => origin;

export function startClock() {
  origin ||= Date.now();
}

/**
 * What a cell has changed stays so until the host changes the same thing.
 * @param {CellEvent} cell
 */
export function enter({ cwd, sandboxEnv, env }) {
  startClock();
  if (cwd !== givenDirectory) {
    directory = cwd || "/";
    givenDirectory = cwd;
    define(library.global, "__dirname", directory);
  }
  for (const name in sandboxEnv) {
    if (givenVariables.get(name) === sandboxEnv[name]) continue;
    define(library.env, name, sandboxEnv[name]);
    givenVariables.set(name, sandboxEnv[name]);
  }
  for (const name in env) {
    hidden.push([name, Reflect.getOwnPropertyDescriptor(library.env, name)]);
    define(library.env, name, env[name]);
  }
}

export function leave() {
  if (hidden.length === 0) return;
  for (const [name, descriptor] of hidden) {
    if (descriptor) Reflect.defineProperty(library.env, name, descriptor);
    else Reflect.deleteProperty(library.env, name);
  }
  hidden = [];
}
