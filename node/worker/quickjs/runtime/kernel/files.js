// Reaches the sandbox's files, and fails as node:fs does.
import { resolve } from "../shared/paths.js";
import { cwd } from "./environment.js";
import { host, library, newError } from "./outside.js";

const MAX_PATH_CHARS = 4096;
const MAX_PART_BYTES = 8 << 20;
const SYSTEM_CALLS = {
  read: "open",
  write: "open",
  append: "open",
  stat: "stat",
  list: "scandir",
  mkdir: "mkdir",
  remove: "rm",
  rename: "rename",
};
/** @type {Record<string, string>} */
const REASONS = {
  EEXIST: "file already exists",
  EISDIR: "illegal operation on a directory",
  ENOENT: "no such file or directory",
  ENOTDIR: "not a directory",
  ENOTEMPTY: "directory not empty",
};

const { set, subarray } = Uint8Array.prototype;

/** Goes up whenever a file may have changed. */
export let epoch = 0;
/** @type {(path: string) => void} */
let onWrite = () => {};

export function mayHaveChanged() {
  epoch++;
}

/** @param {(path: string) => void} listener hears of each file that a cell writes */
export function watchWrites(listener) {
  onWrite = listener;
}

/**
 * @param {FileRequest} request has any paths
 * @param {Uint8Array} [data]
 * @returns {FileResponse & { data?: Uint8Array }}
 */
function ask({ op, path, to, recursive, offset }, data) {
  if (path === "") return { error: { name: "ENOENT", message: "" } };
  if (path.length > MAX_PATH_CHARS || (to ?? "").length > MAX_PATH_CHARS)
    return { error: { name: "ENAMETOOLONG", message: "name too long" } };
  const request = { op, path: resolve(cwd(), path), to: to && resolve(cwd(), to), recursive: Boolean(recursive), offset };
  if (op !== "read" && op !== "stat" && op !== "list") {
    epoch++;
    onWrite(request.to ?? request.path);
  }
  const response = host.file(JSON.stringify(request), data);
  return typeof response === "string" ? JSON.parse(response) : { data: response };
}

/**
 * @param {FileRequest} request
 * @param {Uint8Array} [data]
 */
export function request(request, data) {
  const response = ask(request, data);
  if (!response.error) return response;
  const { op, path, to } = request;
  const { name: code, message } = response.error;
  const syscall = SYSTEM_CALLS[op];
  const paths = `'${path.slice(0, MAX_PATH_CHARS)}'${to ? ` -> '${to.slice(0, MAX_PATH_CHARS)}'` : ""}`;
  throw newError("Error", `${code}: ${REASONS[code] ?? message}, ${syscall} ${paths}`, { code, syscall, path });
}

/**
 * Gives undefined for what is not there.
 * @param {string} path
 */
export const stat = (path) => ask({ op: "stat", path }).entries?.[0];

/** @param {string} path */
export function read(path) {
  const parts = [];
  let size = 0;
  for (;;) {
    const { data } = request({ op: "read", path, offset: size });
    if (!data?.length) break;
    parts.push(data);
    size += data.length;
    if (data.length < MAX_PART_BYTES) break;
  }
  if (parts.length === 1) return parts[0];
  const whole = library.newBytes(size);
  let offset = 0;
  for (const part of parts) {
    set.call(whole, part, offset);
    offset += part.length;
  }
  return whole;
}

/**
 * @param {string} path
 * @param {Uint8Array} data
 * @param {boolean} appends
 */
export function write(path, data, appends) {
  for (let start = 0; start === 0 || start < data.length; start += MAX_PART_BYTES) {
    request({ op: appends || start > 0 ? "append" : "write", path }, subarray.call(data, start, start + MAX_PART_BYTES));
  }
}
