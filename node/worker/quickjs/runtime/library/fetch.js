// fetch, Request and Response. The host makes the request, and gives the whole response at once.
import { Body, copyContent, setContent } from "./body.js";
import { AbortSignal } from "./events.js";
import { kernel, properties, showAs } from "./kernel.js";

const NO_BODY_STATUSES = [101, 103, 204, 205, 304];

/**
 * @typedef {object} RequestOptions
 * @property {string} [method]
 * @property {HeadersInit} [headers]
 * @property {unknown} [body]
 * @property {AbortSignal | null} [signal]
 * @property {FetchRequest["redirect"]} [redirect]
 */

/** @param {unknown} input */
function parseURL(input) {
  const url = URL.parse(`${input}`);
  if (!url) throw new TypeError(`Failed to parse URL from ${input}`);
  if (url.username || url.password) throw new TypeError("A request's URL cannot have credentials; send an Authorization header");
  return url.href;
}

/** @param {string} method */
function checkMethod(method) {
  if (!/^[!#$%&'*+.^`|~\w-]+$/.test(method) || /^(?:CONNECT|TRACE|TRACK)$/i.test(method)) {
    throw new TypeError(`'${method}' is not a method that fetch can send`);
  }
  return /^(?:DELETE|GET|HEAD|OPTIONS|POST|PUT)$/i.test(method) ? method.toUpperCase() : method;
}

export class Request extends Body {
  /** @type {string} */
  #url;
  /** @type {string} */
  #method;
  /** @type {AbortSignal} */
  #signal;
  /** @type {FetchRequest["redirect"]} */
  #redirect;

  /**
   * @param {unknown} input
   * @param {RequestOptions | null} [options]
   */
  constructor(input, options) {
    /** @type {Request | undefined} */
    const base = input instanceof Request ? input : undefined;
    const {
      method = base?.method ?? "GET",
      headers = base?.headers,
      body,
      signal = base?.signal,
      redirect = base?.redirect,
    } = options ?? {};
    super(body, headers);
    this.#url = base?.url ?? parseURL(input);
    this.#method = checkMethod(`${method}`);
    this.#signal = signal ?? new AbortSignal();
    this.#redirect = redirect ?? "follow";
    if (!["follow", "manual", "error"].includes(this.#redirect)) throw new TypeError('redirect must be "follow", "manual" or "error"');
    const inherited = base && body == null ? copyContent(base) : null;
    if (inherited) setContent(this, inherited);
    if ((body != null || inherited) && (this.#method === "GET" || this.#method === "HEAD")) {
      throw new TypeError("Request with GET/HEAD method cannot have body.");
    }
  }

  get url() {
    return this.#url;
  }

  get method() {
    return this.#method;
  }

  get signal() {
    return this.#signal;
  }

  get redirect() {
    return this.#redirect;
  }

  clone() {
    return new Request(this);
  }
}

/** @typedef {{ status: number, statusText: string, url: string, redirected: boolean, type: string }} Head */

/** @type {(head: Head, headers: HeadersInit | undefined, content: import("./body.js").Content) => Response} */
let newResponse;

export class Response extends Body {
  /** @type {Head} */
  #head;

  static {
    newResponse = (head, headers, content) => {
      const response = new Response(null, { headers });
      response.#head = head;
      setContent(response, content);
      return response;
    };
  }

  /**
   * @param {unknown} [body]
   * @param {ResponseInit | null} [options]
   */
  constructor(body, options) {
    const { status = 200, statusText = "", headers } = options ?? {};
    if (!(status >= 200 && status <= 599)) throw new RangeError("A response's status must be from 200 to 599");
    if (body != null && NO_BODY_STATUSES.includes(status)) throw new TypeError(`A response with the status ${status} cannot have a body`);
    super(body, headers);
    this.#head = { status: Math.trunc(status), statusText: `${statusText}`, url: "", redirected: false, type: "default" };
  }

  /** @type {(value: unknown, options?: ResponseInit) => Response} */
  static json(value, options) {
    const json = JSON.stringify(value);
    if (json === undefined) throw new TypeError("The value is not JSON");
    const headers = new Headers(options?.headers);
    if (!headers.has("content-type")) headers.set("content-type", "application/json");
    return new Response(json, { ...options, headers });
  }

  /** @param {unknown} url */
  static redirect(url, status = 302) {
    if (![301, 302, 303, 307, 308].includes(status)) throw new RangeError(`${status} is not the status of a redirect`);
    return new Response(null, { status, headers: { location: parseURL(url) } });
  }

  static error() {
    return newResponse({ status: 0, statusText: "", url: "", redirected: false, type: "error" }, undefined, null);
  }

  get status() {
    return this.#head.status;
  }

  get statusText() {
    return this.#head.statusText;
  }

  get ok() {
    return this.status >= 200 && this.status <= 299;
  }

  get url() {
    return this.#head.url;
  }

  get redirected() {
    return this.#head.redirected;
  }

  get type() {
    return this.#head.type;
  }

  clone() {
    return newResponse(this.#head, this.headers, copyContent(this));
  }
}

/**
 * Node.js says only "fetch failed", and has the reason as the cause. An agent sees little but the message.
 * @param {TypeError} error
 * @param {Failure} failure
 */
function explain(error, { name, message }) {
  const cause = Object.assign(new Error(message), { name });
  error.message = `fetch failed: ${message}`;
  return Object.defineProperty(error, "cause", { value: cause, writable: true, configurable: true });
}

/**
 * @param {unknown} input
 * @param {RequestOptions} [options]
 * @returns {Promise<Response>}
 */
export async function fetch(input, options) {
  const request = new Request(input, options);
  const { method, url, signal, redirect } = request;
  // This is made here, and not when the outcome comes, so that its stack has the cell's line.
  const failed = new TypeError("fetch failed");
  const body = await request.bytes();
  signal.throwIfAborted();
  /** @type {{ content: Uint8Array<ArrayBuffer>, outcome: FetchOutcome }} */
  const { content, outcome } = await new Promise((resolve, reject) => {
    const abort = () => {
      kernel.abortCall(id);
      reject(signal.reason);
    };
    signal.addEventListener("abort", abort);
    const id = kernel.startFetch({ method, url, headers: [...request.headers], redirect }, body, (error, content, outcome) => {
      signal.removeEventListener("abort", abort);
      if (error) reject(explain(failed, error));
      else resolve(/** @type {any} */ ({ content, outcome }));
    });
  });
  const { status = 0, statusText = "", redirected = false } = outcome;
  const head = { status, statusText, url: outcome.url ?? url, redirected, type: "basic" };
  return newResponse(head, outcome.headers, method === "HEAD" || NO_BODY_STATUSES.includes(status) ? null : (content ?? null));
}

showAs(Request, properties("method url headers redirect"));
showAs(Response, properties("status statusText headers bodyUsed ok redirected type url"));
