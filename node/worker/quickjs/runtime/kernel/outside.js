// Holds what is outside the kernel. Each is set once, while the fresh memory is made.

/** @type {Host} */
export let host;
/** @type {Library} */
export let library;
/**
 * QuickJS keeps the cells' top-level `let`, `const` and `class` as the properties of this object.
 * @type {Record<string, unknown>}
 */
export let lexicals;

/**
 * @param {Host} theHost
 * @param {Library} theLibrary
 * @param {Record<string, unknown>} theLexicals
 */
export function connect(theHost, theLibrary, theLexicals) {
  host = theHost;
  library = theLibrary;
  lexicals = theLexicals;
}

/**
 * Sets a property of an object that cells can reach, without running a setter of theirs.
 * @param {object} object
 * @param {string} name
 * @param {unknown} value
 */
export function define(object, name, value) {
  Reflect.defineProperty(object, name, { value, writable: true, enumerable: true, configurable: true });
}

/**
 * Makes an error of the cells' realm, so that `instanceof` holds for it there.
 * @param {keyof Library["errors"]} kind
 * @param {string} message
 * @param {Record<string, unknown>} fields
 */
export function newError(kind, message, fields = {}) {
  const error = new library.errors[kind](message);
  for (const name in fields) define(error, name, fields[name]);
  return error;
}
