// All that the library may ask of the kernel.
import { host } from "./outside.js";

export { chdir, cwd, timeOrigin } from "./environment.js";
export { read as readFile, request as fileRequest, write as writeFile } from "./files.js";
export { format } from "./format.js";
export { inspect } from "./inspect.js";
export { abortCall, addTimer, removeTimer, startFetch } from "./loop.js";
export { requireFrom, resolveRequire } from "./modules.js";
export { print, reportUncaught } from "./output.js";
export { fullStack } from "./sources.js";

/**
 * Gives the value of a promise that was settled when it was made, as those of crypto.subtle are.
 * @template T
 * @param {Promise<T>} promise
 */
export function settledValue(promise) {
  const value = host.promiseResult(promise);
  if (host.promiseState(promise) === 1) return /** @type {T} */ (value);
  promise.catch(() => {});
  throw value;
}
