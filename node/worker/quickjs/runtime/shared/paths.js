// POSIX paths, as node:path treats them.

/** @param {string} path */
export function normalize(path) {
  const isAbsolute = path.startsWith("/");
  const parts = [];
  for (const part of path.split("/")) {
    if (part === "" || part === ".") continue;
    if (part !== "..") parts.push(part);
    else if (parts.length > 0 && parts.at(-1) !== "..") parts.pop();
    else if (!isAbsolute) parts.push(part);
  }
  const joined = (isAbsolute ? "/" : "") + parts.join("/") || ".";
  return path.endsWith("/") && joined !== "/" ? `${joined}/` : joined;
}

/**
 * Gives a clean, absolute path.
 * @param {string} from is absolute
 * @param {string} path
 */
export function resolve(from, path) {
  return withoutLastSlashes(normalize(path.startsWith("/") ? path : `${from}/${path}`));
}

/** @param {string} path */
export function dirname(path) {
  const trimmed = withoutLastSlashes(path);
  const slash = trimmed.lastIndexOf("/");
  return slash < 0 ? "." : trimmed.slice(0, slash) || "/";
}

/** @param {string} path */
export function basename(path) {
  const trimmed = withoutLastSlashes(path);
  return trimmed.slice(trimmed.lastIndexOf("/") + 1);
}

/** @param {string} path */
export function extname(path) {
  const base = basename(path);
  const dot = base.lastIndexOf(".");
  return dot > 0 && base !== ".." ? base.slice(dot) : "";
}

/** @param {string} path is absolute */
export const toFileURL = (path) => `file://${encodeURI(path).replace(/[?#]/g, encodeURIComponent)}`;

/** @param {string} url */
export const fromFileURL = (url) => decodeURIComponent(url.replace(/^file:(\/\/[^/]*)?|[?#].*/g, ""));

/** @param {string} path */
function withoutLastSlashes(path) {
  let end = path.length;
  while (end > 1 && path[end - 1] === "/") end--;
  return path.slice(0, end);
}
