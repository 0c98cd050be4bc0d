// node:path, and the part of node:url that is about files.
import * as paths from "../shared/paths.js";
import { kernel, refusing } from "./kernel.js";

/** @param {unknown} path */
function checked(path) {
  if (typeof path === "string") return path;
  throw Object.assign(new TypeError(`The "path" argument must be a string, not ${kernel.inspect(path)}`), { code: "ERR_INVALID_ARG_TYPE" });
}

/** @param {string[]} parts */
const resolve = (...parts) => parts.map(checked).reduce(paths.resolve, kernel.cwd());

/** @type {(from: string, to: string) => string} */
function relative(from, to) {
  const [up, down] = [from, to].map((each) => resolve(each).split("/").filter(Boolean));
  let shared = 0;
  while (shared < up.length && up[shared] === down[shared]) shared++;
  return [...up.slice(shared).fill(".."), ...down.slice(shared)].join("/");
}

/** @param {string} path */
function parse(path) {
  const base = paths.basename(checked(path));
  const ext = paths.extname(base);
  const dir = /^[^/]*\/*$/.test(path) && !path.startsWith("/") ? "" : paths.dirname(path);
  return { root: path.startsWith("/") ? "/" : "", dir, base, ext, name: base.slice(0, base.length - ext.length) };
}

/** @param {Partial<ReturnType<typeof parse>>} parts */
function format({ root = "", dir, base, name = "", ext = "" }) {
  const last = base || name + (ext && !ext.startsWith(".") ? `.${ext}` : ext);
  return dir && dir !== root ? `${dir}/${last}` : root + last;
}

export const path = {
  sep: "/",
  delimiter: ":",
  resolve,
  relative,
  parse,
  format,
  /** @param {string[]} parts */
  join: (...parts) => paths.normalize(parts.map(checked).filter(Boolean).join("/")),
  /** @param {string} path */
  normalize: (path) => paths.normalize(checked(path)),
  /** @param {string} path */
  isAbsolute: (path) => checked(path).startsWith("/"),
  /** @param {string} path */
  dirname: (path) => paths.dirname(checked(path)),
  /** @param {string} path */
  extname: (path) => paths.extname(checked(path)),
  /** @type {(path: string, suffix?: string) => string} */
  basename(path, suffix) {
    const base = paths.basename(checked(path));
    return suffix && base !== suffix && base.endsWith(suffix) ? base.slice(0, -suffix.length) : base;
  },
};
Object.assign(path, { posix: path });

/** @param {string | URL} url */
function fileURLToPath(url) {
  const { protocol, href } = new URL(url);
  if (protocol !== "file:") throw new TypeError("The URL must be of scheme file");
  return paths.fromFileURL(href);
}

/**
 * Gives the path that an argument of node:fs stands for.
 * @param {unknown} file
 */
export const pathOf = (file) => (file instanceof URL ? fileURLToPath(file) : checked(file));

export const url = {
  URL,
  URLSearchParams,
  fileURLToPath,
  /** @param {string} path */
  pathToFileURL: (path) => new URL(paths.toFileURL(resolve(path))),
  ...refusing("url", "parse format resolve"),
};
