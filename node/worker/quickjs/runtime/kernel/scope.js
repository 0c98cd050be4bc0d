// Lets a cell declare a name again, which a script may not.
//
// A cell runs as a script. Before it, each `let`, `const` and `class` that it mentions is taken out of the global scope.
// QuickJS then makes the cell's declarations, and the cell's first statement puts back what it has not declared.
import { define, lexicals, library } from "./outside.js";

/** @type {Map<string, PropertyDescriptor>} */
const hidden = new Map();
/** @type {Map<string, unknown>} the running cell's lexical declarations, with the values that they replace */
const replaced = new Map();
/** @type {string[] | undefined} the names from before the running cell */
let earlier;
/** @type {Map<string, { value: unknown, hides: PropertyDescriptor | undefined }>} */
const lent = new Map();
/** @type {Set<string>} the tools that hide a `var` */
const shadowsVar = new Set();

/**
 * Reports whether a name was declared by `var` or `function`. Such a name can never become a `let` or a `const`.
 * @param {string} name
 */
export const isVar = (name) => Reflect.getOwnPropertyDescriptor(library.global, name)?.configurable === false;

/** @param {string} code */
export function allowRedeclaring(code) {
  earlier = Object.keys(lexicals);
  for (let i = 0; i < earlier.length; i++) {
    const name = earlier[i];
    if (!code.includes(name)) continue;
    hidden.set(name, /** @type {PropertyDescriptor} */ (Reflect.getOwnPropertyDescriptor(lexicals, name)));
    delete lexicals[name];
  }
}

/** The cell calls this before its own statements. */
export function declared() {
  if (hidden.size === 0) return;
  for (const [name, descriptor] of hidden) {
    if (Object.hasOwn(lexicals, name)) {
      // The old value lasts until the declaration has run, so that `const x = x + 1` works, and a failure loses nothing.
      replaced.set(name, descriptor.value);
      Object.defineProperty(lexicals, name, { value: descriptor.value });
    } else if (!isVar(name) || shadowsVar.has(name)) {
      Object.defineProperty(lexicals, name, descriptor);
    }
    hidden.delete(name);
  }
}

/**
 * Follows a cell's statements. A cell that has failed leaves no names that it never reached.
 * @param {boolean} failed
 */
export function settle(failed) {
  declared();
  if (!failed) return;
  for (const name of Object.keys(lexicals)) {
    /** @type {string} QuickJS has one more type, for a variable whose declaration has not run */
    const type = typeof lexicals[name];
    if (type === "unknown") delete lexicals[name];
  }
}

/** Frees what the running cell's `let`, `const` and `class` hold. */
export function undoDeclarations() {
  if (!earlier) return;
  const kept = new Set(earlier);
  for (const name of Object.keys(lexicals)) {
    if (!kept.has(name)) delete lexicals[name];
  }
  for (const [name, value] of replaced) Object.defineProperty(lexicals, name, { value });
}

export function keepDeclarations() {
  earlier = undefined;
  replaced.clear();
}

/**
 * Gives a name a value until `takeBack`.
 * @param {string} name
 * @param {unknown} value
 */
export function lend(name, value) {
  lent.set(name, { value, hides: Reflect.getOwnPropertyDescriptor(lexicals, name) });
  if (isVar(name)) shadowsVar.add(name);
  define(lexicals, name, value);
}

/** Brings back what was hidden, unless the cell has given the name to something else. A value that hides nothing stays. */
export function takeBack() {
  for (const [name, { value, hides }] of lent) {
    const isUnchanged = Object.hasOwn(lexicals, name) && lexicals[name] === value;
    if (shadowsVar.has(name)) delete lexicals[name];
    else if (isUnchanged && hides) Object.defineProperty(lexicals, name, hides);
    else if (isUnchanged && Object.hasOwn(library.global, name)) delete lexicals[name];
  }
  lent.clear();
  shadowsVar.clear();
}
