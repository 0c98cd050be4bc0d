// The body of a Request or a Response.
import { Blob, contentsOf, FormData, parseForm, toMultipart } from "./blobs.js";
import { bytesOf, concat, decode, encode, toBytes } from "./buffer.js";
import { ReadableStream } from "./streams.js";

/** @typedef {Uint8Array<ArrayBuffer> | ReadableStream | null} Content */

/** @type {(body: Body, content: Content) => void} */
export let setContent;
/** @type {(body: Body) => Content} leaves the body unused, and gives the same content again */
export let copyContent;

/**
 * Gives the content of what a cell has passed as a body, and sets its Content-Type unless there is one.
 * @param {unknown} given
 * @param {Headers} headers
 * @returns {Content}
 */
function extract(given, headers) {
  if (given === undefined || given === null) return null;
  if (given instanceof ReadableStream) return given;
  const bytes = bytesOf(given);
  if (bytes) return new Uint8Array(bytes);
  if (typeof given === "object" && Symbol.asyncIterator in given) return ReadableStream.from(/** @type {AsyncIterable<unknown>} */ (given));
  const blob = given instanceof FormData ? toMultipart(given) : given instanceof Blob ? given : undefined;
  const type = blob?.type ?? `${given instanceof URLSearchParams ? "application/x-www-form-urlencoded" : "text/plain"};charset=UTF-8`;
  if (type && !headers.has("content-type")) headers.set("content-type", type);
  return blob ? contentsOf(blob).slice() : encode(`${given}`);
}

/** @param {ReadableStream} stream */
const readAll = async (stream) => concat(await Array.fromAsync(stream, (chunk) => toBytes(chunk)));

export class Body {
  /** @type {Content} */
  #content;
  #used = false;
  #headers;

  static {
    setContent = (body, content) => {
      body.#content = content;
    };
    copyContent = (body) => {
      if (body.bodyUsed) throw new TypeError("Body is unusable: Body has already been read");
      const content = body.#content;
      if (!(content instanceof ReadableStream)) return content?.slice() ?? null;
      /** @type {Promise<Uint8Array> | undefined} */
      let whole;
      const branch = async function* () {
        whole ??= readAll(content);
        yield (await whole).slice();
      };
      body.#content = ReadableStream.from(branch());
      return ReadableStream.from(branch());
    };
  }

  /**
   * @param {unknown} given
   * @param {HeadersInit | undefined} headers
   */
  constructor(given, headers) {
    this.#headers = new Headers(headers);
    this.#content = extract(given, this.#headers);
  }

  get headers() {
    return this.#headers;
  }

  get body() {
    const content = this.#content;
    if (content instanceof Uint8Array) {
      const body = this;
      this.#content = ReadableStream.from(
        (function* () {
          body.#used = true;
          if (content.length > 0) yield content;
        })(),
      );
    }
    return /** @type {ReadableStream | null} */ (this.#content);
  }

  get bodyUsed() {
    return this.#used || (this.#content instanceof ReadableStream && this.#content.locked);
  }

  async bytes() {
    if (this.bodyUsed) throw new TypeError("Body is unusable: Body has already been read");
    const content = this.#content;
    if (content === null) return new Uint8Array(0);
    this.#used = true;
    if (content instanceof ReadableStream) return readAll(content);
    this.#content = new Uint8Array(0); // a kept response need not keep its bytes
    return content;
  }

  async arrayBuffer() {
    return (await this.bytes()).buffer;
  }

  async text() {
    return decode(await this.bytes());
  }

  async json() {
    return JSON.parse(await this.text());
  }

  async blob() {
    return new Blob([await this.bytes()], { type: this.#headers.get("content-type") ?? "" });
  }

  async formData() {
    return parseForm(await this.bytes(), this.#headers.get("content-type") ?? "");
  }
}
