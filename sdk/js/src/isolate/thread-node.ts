import { setFlagsFromString } from "node:v8";
import { Worker } from "node:worker_threads";
import type { StartThread, Thread } from "./runner.js";

/** Gives a thread the two functions that the worker uses of a Web Worker's. */
const PRELUDE = `const { parentPort } = require("node:worker_threads");
globalThis.postMessage = (message) => parentPort.postMessage(message);
globalThis.addEventListener = (type, listener) => parentPort.addEventListener(type, listener);
`;

export async function startThread(_own: unknown, ...[onMessage, onError]: Parameters<StartThread>): Promise<Thread> {
  // The engine's URL parser needs this, which later versions have by default.
  if (Number.parseInt(process.versions.node, 10) < 22) setFlagsFromString("--experimental-wasm-extended-const");
  const { default: source } = await import("./worker-source.js");
  const worker = new Worker(PRELUDE + source, { eval: true, execArgv: [], env: {} });
  worker.on("message", onMessage).on("error", onError);
  worker.unref(); // a turn's own timers keep the process alive
  return { post: (turn) => worker.postMessage(turn), terminate: () => void worker.terminate() };
}
