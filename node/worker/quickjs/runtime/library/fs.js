// The part of node:fs that works on whole files. Every call is made at once, also in the forms that answer later.
import { toBytes, wrap } from "./buffer.js";
import { kernel, refusing, unsupported } from "./kernel.js";
import { path as nodePath, pathOf } from "./path.js";
import { queueMicrotask } from "./timers.js";

/** @typedef {{ encoding?: string | null, flag?: string, recursive?: boolean, force?: boolean, withFileTypes?: boolean }} Options */

const constants = { F_OK: 0, X_OK: 1, W_OK: 2, R_OK: 4, COPYFILE_EXCL: 1 };

class Entry {
  #isDir;

  /** @param {FileEntry} entry */
  constructor({ isDir }) {
    this.#isDir = isDir;
  }

  isFile() {
    return !this.#isDir;
  }

  isDirectory() {
    return this.#isDir;
  }

  isSymbolicLink() {
    return false;
  }
}

class Stats extends Entry {
  /** @param {FileEntry} entry */
  constructor(entry) {
    super(entry);
    this.mode = entry.mode | (entry.isDir ? 0o40000 : 0o100000);
    this.size = entry.size;
    for (const time of ["atime", "mtime", "ctime", "birthtime"]) {
      Object.assign(this, { [`${time}Ms`]: entry.modifiedMs, [time]: new Date(entry.modifiedMs) });
    }
  }
}

class Dirent extends Entry {
  /**
   * @param {FileEntry} entry
   * @param {string} parentPath
   */
  constructor(entry, parentPath) {
    super(entry);
    this.name = entry.name;
    this.parentPath = parentPath;
  }
}

/** @type {(options: Options | string | null | undefined) => Options} */
const optionsOf = (options) => (typeof options === "string" ? { encoding: options } : (options ?? {}));

/** @type {(code: string, reason: string, syscall: string, path: string) => Error} */
const failure = (code, reason, syscall, path) =>
  Object.assign(new Error(`${code}: ${reason}, ${syscall} '${path}'`), { code, syscall, path });

/** @type {(op: FileRequest["op"], file: unknown) => FileEntry[]} */
const entriesOf = (op, file) => [...(kernel.fileRequest({ op, path: pathOf(file) }).entries ?? [])];

/** @param {unknown} file */
function entryIfAny(file) {
  try {
    return entriesOf("stat", file)[0];
  } catch (error) {
    if (["ENOENT", "ENOTDIR"].includes(/** @type {any} */ (error).code)) return undefined;
    throw error;
  }
}

/** @type {(file: unknown, data: unknown, options: Options | string | undefined, usual: string) => void} */
function write(file, data, options, usual) {
  const { encoding, flag = usual } = optionsOf(options);
  if (!/^[wa]x?\+?$/.test(flag)) throw unsupported(`flag '${flag}' for writing a file`);
  const bytes = toBytes(data, encoding);
  if (flag.includes("x") && entryIfAny(file)) throw failure("EEXIST", "file already exists", "open", pathOf(file));
  kernel.writeFile(pathOf(file), bytes, flag.startsWith("a"));
}

/** @type {(file: unknown, options?: { throwIfNoEntry?: boolean }) => Stats | undefined} */
function stat(file, options) {
  const entry = options?.throwIfNoEntry === false ? entryIfAny(file) : entriesOf("stat", file)[0];
  return entry && new Stats(entry);
}

/** @type {Record<string, (...values: any[]) => unknown>} */
const operations = {
  stat,
  lstat: stat,
  readFile(file, options) {
    const { encoding } = optionsOf(options);
    const data = wrap(kernel.readFile(pathOf(file)));
    return encoding ? data.toString(encoding) : data;
  },
  writeFile: (file, data, options) => write(file, data, options, "w"),
  appendFile: (file, data, options) => write(file, data, options, "a"),
  copyFile: (from, to, mode) => write(to, kernel.readFile(pathOf(from)), undefined, mode & constants.COPYFILE_EXCL ? "wx" : "w"),
  access: (file) => void stat(file),
  readdir(folder, options) {
    const { recursive, withFileTypes } = optionsOf(options);
    const found = [];
    const prefixes = [""];
    for (const prefix of prefixes) {
      const parent = prefix ? nodePath.join(pathOf(folder), prefix.slice(0, -1)) : pathOf(folder);
      for (const entry of entriesOf("list", parent).sort((a, b) => (a.name < b.name ? -1 : 1))) {
        found.push(withFileTypes ? new Dirent(entry, parent) : prefix + entry.name);
        if (recursive && entry.isDir) prefixes.push(`${prefix}${entry.name}/`);
      }
    }
    return found;
  },
  mkdir: (folder, options) => void kernel.fileRequest({ op: "mkdir", path: pathOf(folder), recursive: optionsOf(options).recursive }),
  mkdtemp(prefix) {
    const path = pathOf(prefix) + crypto.randomUUID().slice(0, 6);
    kernel.fileRequest({ op: "mkdir", path });
    return path;
  },
  rename: (from, to) => void kernel.fileRequest({ op: "rename", path: pathOf(from), to: pathOf(to) }),
  rm(file, options) {
    const { recursive, force } = optionsOf(options);
    const entry = stat(file, { throwIfNoEntry: !force });
    if (entry?.isDirectory() && !recursive) throw failure("EISDIR", "illegal operation on a directory", "rm", pathOf(file));
    if (entry) kernel.fileRequest({ op: "remove", path: pathOf(file), recursive });
  },
  unlink: (file) => operations.rm(file),
  rmdir(folder, options) {
    if (!stat(folder)?.isDirectory()) throw failure("ENOTDIR", "not a directory", "rmdir", pathOf(folder));
    kernel.fileRequest({ op: "remove", path: pathOf(folder), recursive: optionsOf(options).recursive });
  },
  ...refusing("fs", "chmod chown cp link open opendir read readlink realpath symlink truncate utimes write"),
};

/** @type {Record<string, any>} */
export const fs = {
  constants,
  promises: { constants },
  /** @param {unknown} file */
  existsSync(file) {
    try {
      return Boolean(stat(file));
    } catch {
      return false;
    }
  },
  ...refusing("fs", "createReadStream createWriteStream watch watchFile"),
};

for (const [name, operate] of Object.entries(operations)) {
  fs[`${name}Sync`] = operate;
  /** @param {unknown[]} values */
  fs.promises[name] = async (...values) => operate(...values);
  /** @param {unknown[]} values */
  fs[name] = (...values) => {
    const done = values.pop();
    if (typeof done !== "function") throw new TypeError(`fs.${name} takes a callback; use fs.${name}Sync or node:fs/promises`);
    try {
      const result = operate(...values);
      queueMicrotask(() => done(null, result));
    } catch (error) {
      queueMicrotask(() => done(error));
    }
  };
}
