// Shows a value as Node's util.inspect does. Values are from the cells' realm, so `instanceof` is of no use here.
import { enclose, inColumns } from "./layout.js";
import { host, library } from "./outside.js";
import { fullStack } from "./sources.js";

const CUSTOM = Symbol.for("nodejs.util.inspect.custom");
const PLAIN_KEY = /^[a-zA-Z_][a-zA-Z_0-9]*$/;
/** @type {Record<string, string>} */
const ESCAPES = { "\b": "\\b", "\t": "\\t", "\n": "\\n", "\f": "\\f", "\r": "\\r", "\\": "\\\\" };
// Finding an array's other properties means listing its indexes too.
const MAX_LISTED_LENGTH = 1000;

const { toString: tagOf, propertyIsEnumerable: isEnumerable } = Object.prototype;

/**
 * @typedef {object} Shape how an object is shown, apart from its properties
 * @property {string} opening is all of it, if it has neither entries nor properties
 * @property {boolean} [standsAlone] means that it needs no empty brackets
 * @property {boolean} [isList]
 * @property {() => string[]} [entries]
 */

/**
 * @param {unknown} value
 * @param {InspectOptions} [options]
 * @returns {string}
 */
export function inspect(value, options) {
  if (typeof value === "number" && value !== 0) return `${value}`;
  return new Inspector(options ?? {}).show(value, 0);
}

/** @param {string} text */
function quote(text) {
  const mark = ["'", '"', "`"].find((each) => !text.includes(each) && !(each === "`" && text.includes("${"))) ?? "'";
  const escaped = text.replace(/[\p{Cc}\p{Cs}\\']/gu, (found) => {
    if (found === "'") return mark === "'" ? "\\'" : found;
    const hex = found.charCodeAt(0).toString(16).toUpperCase();
    return ESCAPES[found] ?? (hex.length > 2 ? `\\u${hex}` : `\\x${hex.padStart(2, "0")}`);
  });
  return mark + escaped + mark;
}

/**
 * @param {number} count
 * @param {string} noun
 */
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Reports whether a built-in method takes the value as `this`.
 * @param {Function} method
 * @param {unknown} value
 */
function accepts(method, value) {
  try {
    method.call(value);
    return true;
  } catch {
    return false;
  }
}

/**
 * Gives the name of an object's class, or null if it has no prototype.
 * @param {object} value
 */
function classOf(value) {
  const first = Object.getPrototypeOf(value);
  // A Proxy can make the chain endless.
  for (let prototype = first, steps = 0; prototype !== null && steps < 100; prototype = Object.getPrototypeOf(prototype), steps++) {
    const name = Object.getOwnPropertyDescriptor(prototype, "constructor")?.value?.name;
    if (typeof name === "string" && name !== "") return name;
  }
  return first === null ? null : "Object";
}

class Inspector {
  /** @type {object[]} the objects around the one being shown */
  #path = [];
  /** @type {object[]} those that contain themselves */
  #circular = [];
  #indent = 0;
  #lastLevel = 0; // of the last object that was opened
  #depth;
  #width;
  #maxItems;
  #maxChars;
  #options;

  /** @param {InspectOptions} options */
  constructor(options) {
    const { depth = 2, breakLength = 80, maxArrayLength = 100, maxStringLength = 10_000 } = options;
    this.#depth = depth ?? Infinity;
    this.#width = breakLength;
    this.#maxItems = maxArrayLength ?? Infinity;
    this.#maxChars = maxStringLength ?? Infinity;
    this.#options = options;
  }

  /**
   * @param {any} value
   * @param {number} level
   * @returns {string}
   */
  show(value, level) {
    switch (typeof value) {
      case "string":
        return this.#string(value);
      case "bigint":
        return `${value}n`;
      case "number":
        return Object.is(value, -0) ? "-0" : `${value}`;
      case "object":
      case "function":
        return value === null ? "null" : this.#object(value, level);
      default:
        return String(value);
    }
  }

  /**
   * @param {unknown} value
   * @param {number} level is that of the object that holds it
   */
  #inner(value, level) {
    this.#indent += 2;
    const text = this.show(value, level + 1);
    this.#indent -= 2;
    return text;
  }

  /** @param {string} text */
  #indented(text) {
    return text.replaceAll("\n", `\n${" ".repeat(this.#indent)}`);
  }

  /** @param {string} whole */
  #string(whole) {
    const text = whole.slice(0, this.#maxChars);
    const rest = whole.length > text.length ? `... ${counted(whole.length - text.length, "more character")}` : "";
    if (text.length <= 16 || text.length <= this.#width - this.#indent - 4) return quote(text) + rest;
    return this.#indented((text.match(/[^\n]*\n|[^\n]+/g) ?? []).map(quote).join(" +\n  ")) + rest;
  }

  /**
   * @param {any} value
   * @param {number} level
   * @returns {string}
   */
  #object(value, level) {
    const custom = value[CUSTOM];
    if (typeof custom === "function" && value.constructor?.prototype !== value) {
      const options = library.parseJSON("{}");
      Object.assign(options, { depth: this.#depth - level, stylize: library.global.String });
      const shown = Reflect.apply(custom, value, [this.#depth - level, options, library.builtins.util.inspect]);
      if (shown !== value) return typeof shown === "string" ? this.#indented(shown) : this.show(shown, level);
    }
    if (this.#path.includes(value)) {
      if (!this.#circular.includes(value)) this.#circular.push(value);
      return `[Circular *${this.#circular.indexOf(value) + 1}]`;
    }

    const name = classOf(value);
    const shape = this.#shape(value, name, level);
    const keys = keysOf(value, shape);
    const [open, close] = shape.isList ? "[]" : "{}";
    const opening = shape.opening ? `${shape.opening} ${open}` : open;
    if (keys.length === 0 && !shape.entries) return shape.standsAlone ? shape.opening : opening + close;
    if (level > this.#depth) return name === null ? "[Object: null prototype]" : `[${name}]`;

    this.#path.push(value);
    this.#lastLevel = level;
    const items = shape.entries?.() ?? [];
    const properties = keys.map((key) => this.#property(value, key, level));
    this.#path.pop();
    if (this.#options.sorted) properties.sort();

    const place = { indent: this.#indent, width: this.#width, mayJoin: this.#lastLevel - level < 3 && this.#options.compact !== false };
    let entries = [...items, ...properties];
    if (shape.isList && entries.length > 6 && this.#options.compact !== false) {
      const listed = value.length > this.#maxItems ? entries.slice(0, -1) : entries;
      const isNumeric = entries.every((_, i) => typeof value[i] === "number" || typeof value[i] === "bigint");
      const rows = inColumns(listed, place, isNumeric, entries.length - listed.length);
      if (rows) {
        entries = [...rows, ...entries.slice(listed.length)];
        place.mayJoin = false;
      }
    }
    const reference = this.#circular.indexOf(value) + 1;
    return enclose(reference ? `<ref *${reference}> ${opening}` : opening, entries, close, place);
  }

  /**
   * @param {any} value
   * @param {string | null} name
   * @param {number} level
   * @returns {Shape}
   */
  #shape(value, name, level) {
    const kind = tagOf.call(value).slice(8, -1);
    const tag = value[Symbol.toStringTag];
    /** @param {string} size */
    const label = (size = "") => {
      const tagged = typeof tag === "string" && tag !== name && tag !== "" && !isEnumerable.call(value, Symbol.toStringTag);
      if (name === null) return `[${kind}${size}: null prototype]`;
      return `${name}${size}${tagged ? ` [${tag}]` : ""}`;
    };
    if (typeof value === "function") return { opening: functionLabel(value, name), standsAlone: true };
    if (Array.isArray(value) || kind === "Arguments" || (ArrayBuffer.isView(value) && kind !== "DataView")) {
      const list = /** @type {unknown[]} */ (value);
      const opening = kind === "Arguments" ? "[Arguments]" : name === "Array" ? "" : label(`(${list.length})`);
      return { opening, isList: true, entries: list.length > 0 ? () => this.#items(list, level) : undefined };
    }
    if (Error.isError(value) || kind === "DOMException") return { opening: this.#indented(stackOf(value, name)), standsAlone: true };
    if (name === "Object" && (kind === "Object" || isEnumerable.call(value, Symbol.toStringTag))) return { opening: "" };
    return this.#builtIn(value, kind, label, level) ?? { opening: label() };
  }

  /**
   * @param {any} value
   * @param {string} kind
   * @param {(size?: string) => string} label
   * @param {number} level
   * @returns {Shape | undefined}
   */
  #builtIn(value, kind, label, level) {
    switch (kind) {
      case "Map":
      case "Set": {
        const { entries } = (kind === "Map" ? Map : Set).prototype;
        if (!accepts(entries, value)) return undefined;
        /** @param {[unknown, unknown]} entry */
        const show = ([key, item]) => (kind === "Map" ? `${this.#inner(key, level)} => ` : "") + this.#inner(item, level);
        const list = () =>
          this.#withRest(Reflect.apply(entries, value, []).take(this.#maxItems).map(show).toArray(), value.size - this.#maxItems);
        return { opening: label(`(${value.size})`), entries: value.size > 0 ? list : undefined };
      }
      case "Date":
        if (!accepts(Date.prototype.getTime, value)) return undefined;
        return { opening: Date.prototype.toJSON.call(new Date(Date.prototype.getTime.call(value))) ?? "Invalid Date", standsAlone: true };
      case "RegExp":
        return { opening: RegExp.prototype.toString.call(value), standsAlone: true };
      case "Number":
      case "String":
      case "Boolean":
      case "BigInt":
      case "Symbol": {
        const { valueOf: unbox } = globalThis[kind].prototype;
        if (!accepts(unbox, value)) return undefined;
        return { opening: `[${kind}: ${this.show(Reflect.apply(unbox, value, []), level)}]`, standsAlone: true };
      }
      case "Promise": {
        const state = host.promiseState(value);
        if (state < 0) return undefined;
        const settled = () => (state === 2 ? "<rejected> " : "") + this.#inner(host.promiseResult(value), level);
        return { opening: label(), entries: () => [state === 0 ? "<pending>" : settled()] };
      }
      case "ArrayBuffer": {
        if (!accepts(Reflect.getOwnPropertyDescriptor(ArrayBuffer.prototype, "byteLength")?.get ?? Object, value)) return undefined;
        const size = value.byteLength;
        const hex = size > 0 ? new Uint8Array(value, 0, Math.min(size, this.#maxItems)).toHex().replace(/..\B/g, "$& ") : "";
        const rest = size > this.#maxItems ? ` ... ${counted(size - this.#maxItems, "more byte")}` : "";
        return { opening: label(), entries: () => [`[Uint8Contents]: <${hex}${rest}>`, `byteLength: ${size}`] };
      }
      case "WeakMap":
      case "WeakSet":
        return { opening: label(), entries: () => ["<items unknown>"] };
      case "Generator":
      case "AsyncGenerator":
      case "Array Iterator":
      case "Map Iterator":
      case "Set Iterator":
        return { opening: `Object [${kind}]` };
      default:
        return undefined;
    }
  }

  /**
   * @param {string[]} entries
   * @param {number} left
   */
  #withRest(entries, left) {
    return left > 0 ? [...entries, `... ${counted(left, "more item")}`] : entries;
  }

  /**
   * @param {unknown[]} list
   * @param {number} level
   */
  #items(list, level) {
    const entries = [];
    /** @type {number[] | undefined} */
    let filled;
    let index = 0;
    while (index < list.length && entries.length < this.#maxItems) {
      if (Object.hasOwn(list, index)) {
        entries.push(this.#valueOf(list, index++, level));
        continue;
      }
      filled ??= Object.keys(list).map(Number);
      const next = filled.find((each) => each > index) ?? list.length;
      entries.push(`<${counted(next - index, "empty item")}>`);
      index = next;
    }
    return this.#withRest(entries, list.length - index);
  }

  /**
   * @param {object} object
   * @param {string | symbol} key
   * @param {number} level
   */
  #property(object, key, level) {
    const isHidden = typeof key === "symbol" || !isEnumerable.call(object, key);
    const name = isHidden ? `[${String(key)}]` : PLAIN_KEY.test(key) ? key : quote(key);
    return `${name}: ${this.#valueOf(object, key, level)}`;
  }

  /**
   * @param {object} object
   * @param {PropertyKey} key
   * @param {number} level
   */
  #valueOf(object, key, level) {
    const { value, get, set } = Object.getOwnPropertyDescriptor(object, key) ?? {};
    if (get || set) return get && set ? "[Getter/Setter]" : get ? "[Getter]" : "[Setter]";
    return this.#inner(value, level);
  }
}

/**
 * @param {any} value
 * @param {Shape} shape
 * @returns {(string | symbol)[]}
 */
function keysOf(value, shape) {
  const isIndexed = shape.isList || shape.opening.startsWith("[String: ");
  if (isIndexed && value.length > MAX_LISTED_LENGTH) return [];
  const names = isIndexed ? Object.keys(value).filter((key) => `${Number(key) >>> 0}` !== key) : Object.keys(value);
  const symbols = Object.getOwnPropertySymbols(value).filter((key) => isEnumerable.call(value, key));
  if (!Error.isError(value)) return [...names, ...symbols];
  const shown = names.filter((key) => !["name", "message", "stack"].includes(key) || !shape.opening.includes(Reflect.get(value, key)));
  return [...shown, ...symbols, ...["cause", "errors"].filter((key) => Object.hasOwn(value, key) && !names.includes(key))];
}

/**
 * @param {Function} value
 * @param {string | null} kind
 */
function functionLabel(value, kind) {
  const name = typeof value.name === "string" ? value.name : "";
  const source = Function.prototype.toString.call(value);
  if (!/^class\b/.test(source)) return `[${kind ?? "Function"}${name ? `: ${name}` : " (anonymous)"}]`;
  const parent = Object.getPrototypeOf(value)?.name;
  return `[class ${name || "(anonymous)"}${parent ? ` extends ${parent}` : ""}]`;
}

/**
 * @param {Error} error
 * @param {string | null} name
 */
function stackOf(error, name) {
  let stack = `${fullStack(error, error.stack ?? "")}`;
  if (name?.endsWith("Error") && /^Error\b/.test(stack)) stack = name + stack.slice("Error".length);
  return stack.includes("\n    at ") ? stack : `[${stack}]`;
}
