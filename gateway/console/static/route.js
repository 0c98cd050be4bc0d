// Where the reader is. That is all in the URL's fragment, so any view can be linked to.

import { queryString } from "./api.js";

/**
 * What a view is given. It stays while only the query changes.
 * @typedef {object} View
 * @property {HTMLElement} root
 * @property {AbortSignal} signal ends when the reader leaves
 * @property {AbortSignal} session ends when the reader is signed out
 * @property {string[]} path
 * @property {import("./live.js").Shared<URLSearchParams>} query
 * @property {import("./live.js").Shared<API.Overview>} overview
 * @property {import("./live.js").Shared<boolean>} isCurrent is false while the overview cannot be renewed
 */

/**
 * @param {string[]} path
 * @param {import("./api.js").Query} query
 */
export const link = (path, query = {}) => `#/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;

/** @param {{tenant: string, sandboxID: string}} sandbox */
export const sandboxLink = (sandbox, tab = "") => link(["sandboxes", sandbox.tenant, sandbox.sandboxID], { tab });

/**
 * @param {{tenant: string, id: string}} sandbox
 * @param {number} step
 */
export const stepLink = ({ tenant, id }, step) => link(["sandboxes", tenant, id], { tab: "timeline", step: String(step) });

export function currentRoute() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return { path: path.split("/").filter(Boolean).map(decode), query: new URLSearchParams(query.join("?")) };
}

/** @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // written by hand, with a bare percent sign
  }
}
