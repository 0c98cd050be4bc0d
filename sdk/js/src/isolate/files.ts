import { absolute, childPath, isDirectory, modeOf, sizeOf, type TreeNode } from "./filetree.js";
import type { Runner } from "./runner.js";

export interface EntryInfo {
  name: string;
  path: string;
  type: "file" | "dir";
  size: number;
  mode: number;
  modifiedTime: Date;
}

const describe = (path: string, node: TreeNode): EntryInfo => ({
  name: path.slice(path.lastIndexOf("/") + 1),
  path,
  type: isDirectory(node) ? "dir" : "file",
  size: sizeOf(node),
  mode: modeOf(node),
  modifiedTime: new Date(node.modifiedMs),
});

type Contents = string | ArrayBuffer | ArrayBufferView | Blob;

/** Gives a copy, which the caller cannot change afterwards. */
function bytesOf(data: Contents): Uint8Array | Promise<Uint8Array> {
  if (typeof data === "string") return new TextEncoder().encode(data);
  if (data instanceof Blob) return data.arrayBuffer().then((buffer) => new Uint8Array(buffer));
  if (data instanceof ArrayBuffer) return new Uint8Array(data).slice();
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength).slice();
  throw new TypeError("a file's contents are a string, an ArrayBuffer, a typed array or a Blob");
}

/**
 * An isolate's files, with the methods of E2B's SDK. A relative path starts at /home/user. A failure is a FileError.
 * Calls take effect in order, and wait while code runs.
 */
export class Files {
  readonly #runner: Runner;

  /** @internal */
  constructor(runner: Runner) {
    this.#runner = runner;
  }

  read(path: string, options?: { format?: "text" }): Promise<string>;
  read(path: string, options: { format: "bytes" }): Promise<Uint8Array<ArrayBuffer>>;
  async read(path: string, { format = "text" } = {}): Promise<string | Uint8Array> {
    if (format !== "text" && format !== "bytes") throw new TypeError('format must be "text" or "bytes"');
    const data = await this.#runner.exclusively(() => this.#runner.files.read(path));
    return format === "bytes" ? data.slice() : new TextDecoder("utf-8", { ignoreBOM: true }).decode(data);
  }

  /** Makes its directories too. */
  async write(path: string, data: Contents): Promise<EntryInfo> {
    const bytes = bytesOf(data);
    return this.#runner.exclusively(async () =>
      describe(absolute(path), this.#runner.files.write(path, await bytes, { makeParents: true })),
    );
  }

  /** Lists a directory by name, and with a depth over 1 those below it too. */
  list(path = ".", { depth = 1 } = {}): Promise<EntryInfo[]> {
    const below = (directory: string, left: number): EntryInfo[] =>
      this.#runner.files.list(directory).flatMap(([name, node]) => {
        const child = childPath(directory, name);
        return [describe(child, node), ...(isDirectory(node) && left > 1 ? below(child, left - 1) : [])];
      });
    return this.#runner.exclusively(() => below(absolute(path), depth));
  }

  getInfo(path: string): Promise<EntryInfo> {
    return this.#runner.exclusively(() => describe(absolute(path), this.#runner.files.stat(path)));
  }

  exists(path: string): Promise<boolean> {
    return this.#runner.exclusively(() => this.#runner.files.find(path) !== undefined);
  }

  /** Makes its parents too. Gives false if it was there already. */
  makeDir(path: string): Promise<boolean> {
    return this.#runner.exclusively(() => this.#runner.files.find(path) !== this.#runner.files.makeDir(path, true));
  }

  rename(from: string, to: string): Promise<EntryInfo> {
    return this.#runner.exclusively(() => {
      this.#runner.files.rename(from, to);
      return describe(absolute(to), this.#runner.files.stat(to));
    });
  }

  /** Removes a file or a whole directory, if it is there. */
  remove(path: string): Promise<void> {
    return this.#runner.exclusively(() => {
      if (this.#runner.files.find(path)) this.#runner.files.remove(path, true);
    });
  }
}
