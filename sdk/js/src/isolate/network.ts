// Makes the requests of an isolate's fetch, from the page and under the page's rules.

import { concatenate } from "./filetree.js";
import type { Event } from "./protocol.js";

// These repeat node/isolate/fetch.
const MAX_BODY_BYTES = 16 << 20;
export const MAX_FETCHES_AT_ONCE = 32;
const TIMEOUT_MS = 10 * 60_000;

/**
 * What a cell's fetch may reach: nothing (false), any host (true), or a list of origins such as "https://api.example.com".
 * A function answers each request itself, and can refuse one by throwing.
 */
export type FetchPolicy = boolean | readonly string[] | ((request: Request) => Response | Promise<Response>);

/** Throws for a policy that is not one. A list comes back in the form that URL gives. */
export function checkPolicy(policy: FetchPolicy): FetchPolicy {
  if (typeof policy === "boolean" || typeof policy === "function") return policy;
  if (!Array.isArray(policy)) throw new TypeError("fetch must be true, false, a list of origins or a function");
  return policy.map((origin) => {
    const url = URL.canParse(origin) ? new URL(origin) : undefined;
    if (url?.href !== `${url?.origin}/` || origin.includes("*")) {
      throw new TypeError(`fetch takes origins such as https://api.example.com, and ${origin} is not one`);
    }
    return url.origin;
  });
}

function send(policy: FetchPolicy, text: string, body: Uint8Array, signal: AbortSignal): Response | Promise<Response> {
  if (policy === false) throw new Error("the isolate has no network; the page can give it one with the option fetch");
  const { method, url: href, headers, redirect } = JSON.parse(text);
  const url = new URL(href);
  if (!["http:", "https:"].includes(url.protocol)) throw new Error("a URL has to start with http:// or https://");
  const isListed = Array.isArray(policy);
  if (isListed && !policy.includes(url.origin)) throw new Error(`the page does not allow ${url.origin}`);
  if (body.length > MAX_BODY_BYTES) throw new Error(`a body can have at most ${MAX_BODY_BYTES >> 20} MiB`);
  const request = new Request(url, {
    method,
    headers,
    body: body.length > 0 ? new Blob([body as BlobPart]) : undefined,
    // A browser does not say where a redirect leads, so it could lead past the page's rules.
    redirect: policy === true || redirect !== "follow" ? redirect : "error",
    credentials: "omit",
    // The cache has answers that were given to the page's own cookies.
    cache: "no-store",
    referrerPolicy: "no-referrer",
    signal,
  });
  return typeof policy === "function" ? policy(request) : fetch(request);
}

/** Reads a stream to its end. It returns undefined, and reads no more, once that is over maxBytes. */
export async function readAtMost(stream: ReadableStream<Uint8Array>, maxBytes: number): Promise<Uint8Array<ArrayBuffer> | undefined> {
  const reader = stream.getReader();
  const chunks: Uint8Array[] = [];
  for (let size = 0; size <= maxBytes; ) {
    const { value } = await reader.read();
    if (!value) return concatenate(chunks);
    chunks.push(value);
    size += value.length;
  }
  await reader.cancel();
}

/** Makes a request, none of which it trusts, and gives the event that answers it. It never rejects. */
export async function answerFetch(
  policy: FetchPolicy,
  id: number,
  request: string,
  body: Uint8Array,
  stop: AbortController,
): Promise<Event> {
  const timer = setTimeout(() => stop.abort(new Error("it took too long")), TIMEOUT_MS);
  try {
    const response = await send(policy, request, body, stop.signal);
    const data = response.body ? await readAtMost(response.body, MAX_BODY_BYTES) : new Uint8Array();
    if (!data) throw new Error(`an isolate takes a body of at most ${MAX_BODY_BYTES >> 20} MiB; ask for a Range`);
    if (response.status === 0) throw new Error("a browser does not show this answer, as for a redirect that is not followed");
    const { status, statusText, url, redirected } = response;
    return [
      { type: "fetch", id, status, statusText, url: url || JSON.parse(request).url, redirected, headers: [...response.headers] },
      data,
    ];
  } catch (error) {
    const { message = String(error), cause } = Object(error); // Node.js has the reason in the cause
    return [{ type: "fetch", id, error: { name: "TypeError", message: String(cause?.message ?? message) } }];
  } finally {
    clearTimeout(timer);
  }
}
