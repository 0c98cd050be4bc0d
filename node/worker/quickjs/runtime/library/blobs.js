// Blob, File and FormData, and the multipart form of the last.
import { bytesOf, concat, decode, encode, fromCharCodes } from "./buffer.js";
import { properties, showAs } from "./kernel.js";
import { ReadableStream } from "./streams.js";

/** @type {(blob: Blob) => Uint8Array<ArrayBuffer>} gives bytes that nothing may change */
export let contentsOf;

export class Blob {
  #bytes;
  #type;

  static {
    contentsOf = (blob) => blob.#bytes;
  }

  /** @param {Iterable<unknown>} parts */
  constructor(parts = [], { type = "" } = {}) {
    this.#bytes = concat(Array.from(parts, (part) => (part instanceof Blob ? contentsOf(part) : (bytesOf(part) ?? encode(`${part}`)))));
    this.#type = /[^ -~]/.test(type) ? "" : `${type}`.toLowerCase();
  }

  get size() {
    return this.#bytes.length;
  }

  get type() {
    return this.#type;
  }

  /** @type {(start?: number, end?: number, type?: string) => Blob} */
  slice(start, end, type) {
    return new Blob([this.#bytes.subarray(start, end)], { type });
  }

  async bytes() {
    return this.#bytes.slice();
  }

  async arrayBuffer() {
    return this.#bytes.slice().buffer;
  }

  async text() {
    return decode(this.#bytes);
  }

  stream() {
    return ReadableStream.from(this.size > 0 ? [this.#bytes.slice()] : []);
  }
}

export class File extends Blob {
  /**
   * @param {Iterable<unknown>} parts
   * @param {string} name
   * @param {{ type?: string, lastModified?: number }} options
   */
  constructor(parts, name, options = {}) {
    super(parts, options);
    this.name = `${name}`;
    this.lastModified = options.lastModified ?? Date.now();
  }
}

/** @type {(name: string, value: unknown, filename?: string) => [string, string | File]} */
function newEntry(name, value, filename) {
  if (!(value instanceof Blob)) return [`${name}`, `${value}`];
  if (value instanceof File && filename === undefined) return [`${name}`, value];
  return [`${name}`, new File([value], filename ?? "blob", { type: value.type })];
}

export class FormData {
  /** @type {[string, string | File][]} */
  #entries = [];

  /** @type {(name: string, value: unknown, filename?: string) => void} */
  append(name, value, filename) {
    this.#entries.push(newEntry(name, value, filename));
  }

  /** @type {(name: string, value: unknown, filename?: string) => void} */
  set(name, value, filename) {
    const first = this.#entries.findIndex(([key]) => key === `${name}`);
    this.delete(name);
    this.#entries.splice(first < 0 ? this.#entries.length : first, 0, newEntry(name, value, filename));
  }

  /** @param {string} name */
  delete(name) {
    this.#entries = this.#entries.filter(([key]) => key !== `${name}`);
  }

  /** @param {string} name */
  get(name) {
    return this.getAll(name)[0] ?? null;
  }

  /** @param {string} name */
  getAll(name) {
    return this.#entries.filter(([key]) => key === `${name}`).map(([, value]) => value);
  }

  /** @param {string} name */
  has(name) {
    return this.getAll(name).length > 0;
  }

  *entries() {
    for (const [name, value] of this.#entries) yield/** @type {[string, string | File]} */ ([name, value]);
  }

  keys() {
    return this.entries().map(([name]) => name);
  }

  values() {
    return this.entries().map(([, value]) => value);
  }

  /** @type {(visit: Function, self?: unknown) => void} */
  forEach(visit, self) {
    for (const [name, value] of this) visit.call(self, value, name, this);
  }

  [Symbol.iterator]() {
    return this.entries();
  }
}

/** @param {string} text */
const withCRLF = (text) => text.replace(/\r\n?|\n/g, "\r\n");
/** @param {string} name */
const escapeName = (name) => name.replace(/[\r\n"]/g, encodeURIComponent);

/** @param {FormData} form */
export function toMultipart(form) {
  const boundary = `----formdata-${crypto.randomUUID()}`;
  const parts = [...form].flatMap(([name, value]) => {
    const head = `--${boundary}\r\nContent-Disposition: form-data; name="${escapeName(withCRLF(name))}"`;
    if (typeof value === "string") return [`${head}\r\n\r\n${withCRLF(value)}\r\n`];
    return [
      `${head}; filename="${escapeName(value.name)}"\r\nContent-Type: ${value.type || "application/octet-stream"}\r\n\r\n`,
      value,
      "\r\n",
    ];
  });
  return new Blob([...parts, `--${boundary}--\r\n`], { type: `multipart/form-data; boundary=${boundary}` });
}

/**
 * @param {Uint8Array} bytes
 * @param {string} type is the body's Content-Type
 */
export function parseForm(bytes, type) {
  const form = new FormData();
  if (/^application\/x-www-form-urlencoded/i.test(type)) {
    for (const [name, value] of new URLSearchParams(decode(bytes))) form.append(name, value);
    return form;
  }
  const [, boundary] = /^multipart\/form-data.*;\s*boundary="?([^";]+)/i.exec(type) ?? [];
  if (!boundary) throw new TypeError(`A body of type "${type}" is not a form`);
  const delimiter = `\r\n--${boundary}`;
  const [preamble, ...parts] = `\r\n${fromCharCodes(bytes)}`.split(delimiter);
  if (!parts.pop()?.startsWith("--")) throw new TypeError("The form has no end");
  let start = preamble.length - 2 + delimiter.length;
  for (const part of parts) {
    const headLength = part.indexOf("\r\n\r\n") + 4;
    const head = decode(bytes.subarray(start, start + headLength));
    const body = bytes.subarray(start + headLength, start + part.length);
    /** @param {string} key */
    const field = (key) => new RegExp(`;\\s*${key}="([^"]*)"`, "i").exec(head)?.[1].replace(/%(?:0A|0D|22)/g, decodeURIComponent);
    const [name, filename] = [field("name"), field("filename")];
    if (name === undefined) throw new TypeError("A part of the form has no name");
    const partType = /^content-type:\s*(.*)/im.exec(head)?.[1] ?? "text/plain";
    form.append(name, filename === undefined ? decode(body) : new File([body], filename, { type: partType }));
    start += part.length + delimiter.length;
  }
  return form;
}

showAs(Blob, properties("size type"));
showAs(File, properties("size type name lastModified"));
showAs(FormData, Object.fromEntries);
