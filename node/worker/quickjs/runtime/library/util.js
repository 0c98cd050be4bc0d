// The part of node:util that scripts commonly use.
import { INSPECT, kernel, refusing } from "./kernel.js";
import { promises, setImmediate, setTimeout } from "./timers.js";

/** @type {(value: unknown, options?: InspectOptions | boolean, depth?: number | null) => string} */
const inspect = (value, options, depth) => kernel.inspect(value, typeof options === "object" && options !== null ? options : { depth });

/** @param {Function} original */
function promisify(original) {
  if (original === setTimeout) return promises.setTimeout;
  if (original === setImmediate) return promises.setImmediate;
  /** @type {(this: unknown, ...values: unknown[]) => Promise<unknown>} */
  return function (...values) {
    return new Promise((resolve, reject) => {
      /** @type {(error: unknown, value: unknown) => void} */
      const done = (error, value) => (error ? reject(error) : resolve(value));
      original.call(this, ...values, done);
    });
  };
}

export const util = {
  inspect: Object.assign(inspect, { custom: INSPECT }),
  /** @param {unknown[]} values */
  format: (...values) => kernel.format(values),
  promisify,
  TextDecoder,
  TextEncoder,
  ...refusing("util", "callbackify deprecate inherits isDeepStrictEqual parseArgs styleText"),
  types: refusing("util.types", "isAsyncFunction isDate isMap isNativeError isPromise isRegExp isSet isTypedArray"),
};
