// What scripts commonly use of `process` and `performance`.
import { resolve } from "../shared/paths.js";
import { decode } from "./buffer.js";
import { kernel, refusing } from "./kernel.js";
import { queueMicrotask } from "./timers.js";

// QuickJS counts from the clock at its start, which stood at zero while the fresh memory was made.
const sinceEpoch = globalThis.performance.now.bind(globalThis.performance);

export const performance = {
  now: () => Math.max(0, sinceEpoch() - kernel.timeOrigin()),
  get timeOrigin() {
    return kernel.timeOrigin();
  },
};

/** @param {number} stream */
const writable = (stream) => ({
  isTTY: false,
  /** @type {(data: string | Uint8Array, ...rest: unknown[]) => boolean} */
  write(data, ...rest) {
    kernel.print(stream, typeof data === "string" ? data : decode(data));
    const done = rest[rest.length - 1];
    if (typeof done === "function") queueMicrotask(() => done());
    return true;
  },
});

const nanoseconds = () => BigInt(Math.round(performance.now() * 1e6));

/** @param {[number, number]} since */
function hrtime([seconds, nanos] = [0, 0]) {
  const passed = nanoseconds() - BigInt(seconds) * 1_000_000_000n - BigInt(nanos);
  return [Number(passed / 1_000_000_000n), Number(passed % 1_000_000_000n)];
}
hrtime.bigint = nanoseconds;

export const process = {
  /** @type {Record<string, string>} */
  env: {},
  argv: ["quickjs"],
  platform: "wasi",
  arch: "wasm32",
  version: "",
  versions: {},
  stdout: writable(1),
  stderr: writable(2),
  stdin: { isTTY: false, ...refusing("process.stdin", "on once read resume setEncoding") },
  hrtime,
  uptime: () => performance.now() / 1000,
  cwd: () => kernel.cwd(),
  /** @param {string} path */
  chdir(path) {
    kernel.fileRequest({ op: "list", path: `${path}` });
    kernel.chdir(resolve(kernel.cwd(), `${path}`));
  },
  /** @type {(callback: Function, ...values: unknown[]) => void} */
  nextTick: (callback, ...values) => queueMicrotask(() => callback(...values)),
  exit(code = 0) {
    throw Object.assign(new Error(`process.exit(${code}) was called; the context keeps its state`), { name: "ProcessExit" });
  },
  ...refusing("process", "kill memoryUsage cpuUsage on once"),
};
