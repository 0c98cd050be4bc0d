// Node's Buffer, and bytes as text.
import { INSPECT } from "./kernel.js";

const encoder = new TextEncoder();
const decoder = new TextDecoder();
const withMark = new TextDecoder("utf-8", { ignoreBOM: true });

export const encode = encoder.encode.bind(encoder);
/** Drops a byte order mark. */
export const decode = decoder.decode.bind(decoder);

/**
 * Gives a view of the bytes of a buffer or of another view, or else undefined.
 * @param {unknown} value
 */
export function bytesOf(value) {
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  return value instanceof ArrayBuffer ? new Uint8Array(value) : undefined;
}

/** @param {Uint8Array[]} parts */
export function concat(parts) {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

/** @param {Uint8Array | Uint16Array} units */
export function fromCharCodes(units) {
  let text = "";
  for (let i = 0; i < units.length; i += 8192) text += Reflect.apply(String.fromCharCode, null, units.subarray(i, i + 8192));
  return text;
}

/** @param {string} text */
const charCodes = (text) => Uint16Array.from({ length: text.length }, (_, i) => text.charCodeAt(i));

/** Node takes either alphabet, and skips what is in neither. @param {string} text */
function fromBase64(text) {
  const digits = text
    .split("=", 1)[0]
    .replaceAll("-", "+")
    .replaceAll("_", "/")
    .replace(/[^A-Za-z0-9+/]+/g, "");
  return Uint8Array.fromBase64(digits.length % 4 === 1 ? digits.slice(0, -1) : digits);
}

/** @param {string} text */
function fromHex(text) {
  const end = text.search(/[^0-9a-f]|$/i);
  return Uint8Array.fromHex(text.slice(0, end - (end % 2)));
}

/** @typedef {{ toBytes(text: string): Uint8Array, toText(bytes: Uint8Array): string }} Encoding */
/** @type {Encoding} */
const latin1 = { toBytes: (text) => new Uint8Array(charCodes(text)), toText: fromCharCodes };
/** @type {Encoding} */
const utf16le = {
  toBytes: (text) => new Uint8Array(charCodes(text).buffer),
  toText: (bytes) => fromCharCodes(new Uint16Array(new Uint8Array(bytes).buffer, 0, bytes.length >> 1)),
};
/** @type {Record<string, Encoding>} */
const ENCODINGS = {
  utf8: { toBytes: encode, toText: (bytes) => withMark.decode(bytes) },
  hex: { toBytes: fromHex, toText: (bytes) => bytes.toHex() },
  base64: { toBytes: fromBase64, toText: (bytes) => bytes.toBase64() },
  base64url: { toBytes: fromBase64, toText: (bytes) => bytes.toBase64({ alphabet: "base64url", omitPadding: true }) },
  ascii: { toBytes: latin1.toBytes, toText: (bytes) => fromCharCodes(bytes.map((byte) => byte & 127)) },
  latin1,
  binary: latin1,
  utf16le,
  ucs2: utf16le,
};

/** @param {unknown} name */
const keyOf = (name) => `${name}`.toLowerCase().replace("-", "");

/** @param {string | null} [name] */
function encodingOf(name) {
  const key = keyOf(name ?? "utf8");
  if (!Object.hasOwn(ENCODINGS, key)) throw Object.assign(new TypeError(`Unknown encoding: ${name}`), { code: "ERR_UNKNOWN_ENCODING" });
  return ENCODINGS[key];
}

/**
 * Gives a Buffer that shares the bytes.
 * @param {Uint8Array} bytes
 */
export const wrap = (bytes) => new Buffer(/** @type {ArrayBuffer} */ (bytes.buffer), bytes.byteOffset, bytes.length);

/**
 * Gives the bytes of a text, or a view of other data.
 * @param {unknown} data
 * @param {string | null} [encoding]
 */
export function toBytes(data, encoding) {
  const bytes = typeof data === "string" ? encodingOf(encoding).toBytes(data) : bytesOf(data);
  if (bytes) return bytes;
  throw Object.assign(new TypeError("The data must be a string, a Buffer, a typed array or a DataView"), { code: "ERR_INVALID_ARG_TYPE" });
}

/** @param {any} value */
const needleOf = (value, encoding = "utf8") => fromCharCodes(typeof value === "number" ? Uint8Array.of(value) : toBytes(value, encoding));

export class Buffer extends Uint8Array {
  /** @type {(value: any, second?: any, length?: number) => Buffer} */
  static from(value, second, length) {
    if (typeof value === "string") return wrap(toBytes(value, second));
    if (value instanceof ArrayBuffer) return new Buffer(value, second, length);
    if (typeof value === "object" && value !== null) return new Buffer(value.type === "Buffer" ? value.data : value);
    return wrap(toBytes(value));
  }

  /** @type {(size: number, fill?: unknown, encoding?: string) => Buffer} */
  static alloc(size, fill, encoding) {
    return fill === undefined ? new Buffer(size) : new Buffer(size).fill(fill, 0, size, encoding);
  }

  /** @param {number} size */
  static allocUnsafe(size) {
    return new Buffer(size);
  }

  /** @type {(parts: Uint8Array[], length?: number) => Buffer} */
  static concat(parts, length) {
    const whole = concat(parts);
    return wrap(length === undefined ? whole : new Uint8Array(whole.buffer.transfer(length)));
  }

  /** @type {(data: unknown, encoding?: string) => number} */
  static byteLength(data, encoding) {
    return toBytes(data, encoding).length;
  }

  /** @param {unknown} value */
  static isBuffer(value) {
    return value instanceof Buffer;
  }

  /** @param {unknown} name */
  static isEncoding(name) {
    return Object.hasOwn(ENCODINGS, keyOf(name));
  }

  /** @type {(a: Uint8Array, b: Uint8Array) => number} */
  static compare(a, b) {
    let i = 0;
    while (i < a.length && a[i] === b[i]) i++;
    return Math.sign((a[i] ?? -1) - (b[i] ?? -1));
  }

  /** @type {(encoding?: string, start?: number, end?: number) => string} */
  toString(encoding, start, end) {
    return encodingOf(encoding).toText(this.subarray(start, end));
  }

  toJSON() {
    return { type: "Buffer", data: [...this] };
  }

  /** @param {Uint8Array} other */
  compare(other) {
    return Buffer.compare(this, other);
  }

  /** @param {Uint8Array} other */
  equals(other) {
    return Buffer.compare(this, other) === 0;
  }

  /** @type {(start?: number, end?: number) => any} */
  slice(start, end) {
    return this.subarray(start, end);
  }

  /** @type {(target: Uint8Array, at?: number, start?: number, end?: number) => number} */
  copy(target, at = 0, start = 0, end = this.length) {
    const part = this.subarray(start, Math.min(end, start + target.length - at));
    target.set(part, at);
    return part.length;
  }

  /** @type {(text: string, ...rest: any[]) => number} */
  write(text, ...rest) {
    const encoding = typeof rest.at(-1) === "string" ? rest.pop() : undefined;
    return wrap(toBytes(text, encoding)).copy(this, rest[0], 0, rest[1]);
  }

  /** @type {(value: any, ...rest: any[]) => this} */
  fill(value, ...rest) {
    const encoding = typeof rest.at(-1) === "string" ? rest.pop() : undefined;
    const [start = 0, end = this.length] = rest;
    if (typeof value === "number") return super.fill(value, start, end);
    const pattern = toBytes(value, encoding);
    for (let i = start; i < end && i < this.length; i++) this[i] = pattern[(i - start) % pattern.length];
    return this;
  }

  /** @type {(value: any, from?: number, encoding?: string) => number} */
  indexOf(value, from = 0, encoding = "utf8") {
    if (typeof value === "number") return super.indexOf(value, from);
    return fromCharCodes(this).indexOf(needleOf(value, encoding), from < 0 ? this.length + from : from);
  }

  /** @type {(value: any, from?: number, encoding?: string) => number} */
  lastIndexOf(value, from = this.length, encoding = "utf8") {
    return fromCharCodes(this).lastIndexOf(needleOf(value, encoding), from < 0 ? this.length + from : from);
  }

  /** @type {(value: any, from?: number, encoding?: string) => boolean} */
  includes(value, from, encoding) {
    return this.indexOf(value, from, encoding) >= 0;
  }

  [INSPECT]() {
    const more = this.length - 50;
    return `<Buffer ${this.toString("hex", 0, 50).replace(/..\B/g, "$& ")}${more > 0 ? ` ... ${more} more byte${more > 1 ? "s" : ""}` : ""}>`;
  }
}

// Methods such as readUInt32LE and writeDoubleBE, by their names in Node.js and in DataView.
for (const name of "Int8 UInt8 Int16 UInt16 Int32 UInt32 BigInt64 BigUInt64 Float Double".split(" ")) {
  const kind = { Float: "Float32", Double: "Float64" }[name] ?? name.replace("UInt", "Uint");
  const size = Number(kind.replace(/\D+/, "")) / 8;
  /** @type {(bytes: Uint8Array) => any} */
  const viewOf = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  for (const order of size === 1 ? [""] : ["LE", "BE"]) {
    /** @type {Record<string, (this: Buffer, ...values: any[]) => unknown>} */
    const methods = {
      read(offset = 0) {
        return viewOf(this)[`get${kind}`](offset, order === "LE");
      },
      write(value, offset = 0) {
        viewOf(this)[`set${kind}`](offset, value, order === "LE");
        return offset + size;
      },
    };
    for (const [verb, value] of Object.entries(methods)) {
      Object.defineProperty(Buffer.prototype, verb + name + order, { value, writable: true, configurable: true });
    }
  }
}
