// Holds the kernel's services. They are set once, while the fresh memory is made.
import { notInIsolate } from "../shared/advice.js";

/** @type {Kernel} */
export let kernel;

/** @param {Kernel} services */
export function connect(services) {
  kernel = services;
}

/** The method by which an object says how console.log shows it. */
export const INSPECT = Symbol.for("nodejs.util.inspect.custom");

/** @param {string} what */
export const unsupported = (what) => Object.assign(new Error(notInIsolate(what)), { code: "ERR_NOT_IN_ISOLATE" });

/**
 * Gives functions that only say what to use instead.
 * @param {string} module
 * @param {string} names
 */
export function refusing(module, names) {
  /** @param {string} name */
  const refuse = (name) => () => {
    throw unsupported(`${module}.${name}`);
  };
  return Object.fromEntries(names.split(/\s+/).map((name) => [name, refuse(name)]));
}

/**
 * Gives a class a tag, and has console.log show a summary of its objects.
 * @param {Function} kind
 * @param {(object: any) => unknown} summary
 */
export function showAs(kind, summary) {
  const { name } = kind;
  Object.defineProperty(kind.prototype, Symbol.toStringTag, { value: name, configurable: true });
  Object.defineProperty(kind.prototype, INSPECT, {
    /** @param {number} depth */
    value(depth) {
      return depth < 0 ? `[${name}]` : `${name} ${kernel.inspect(summary(this), { depth })}`;
    },
    writable: true,
    configurable: true,
  });
}

/**
 * Gives a summary for `showAs`.
 * @param {string} names
 * @returns {(object: any) => unknown}
 */
export const properties = (names) => (object) => Object.fromEntries(names.split(" ").map((name) => [name, object[name]]));
