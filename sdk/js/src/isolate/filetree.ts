// An isolate's files. The page has the tree that counts, and a worker has a copy, since code reads files without waiting.

// These repeat node/isolate/files, so that a server takes what a browser has made.
const MAX_PATH_BYTES = 4096;
const MAX_NAME_BYTES = 255;
const maxEntries = (capacity: number) => Math.min(Math.max(capacity >> 14, 1024), 50_000);

export const HOME = "/home/user";

export interface FileNode {
  modifiedMs: number;
  size: number;
  /** No chunk ever changes, so copies of a tree share them. */
  chunks: Uint8Array[];
}

export interface DirectoryNode {
  modifiedMs: number;
  children: Map<string, TreeNode>;
}

export type TreeNode = FileNode | DirectoryNode;

/** A path, and what is there now. */
export type Change = [path: string, node: TreeNode | undefined];

const REASONS = {
  ENOENT: "no such file or directory",
  EEXIST: "file exists",
  EISDIR: "is a directory",
  ENOTDIR: "not a directory",
  ENOTEMPTY: "directory not empty",
  EINVAL: "invalid argument",
  ENAMETOOLONG: "file name too long",
  ENOSPC: "no space left on the isolate's disk",
};

/** A file operation has failed, and has changed nothing. */
export class FileError extends Error {
  constructor(
    readonly code: keyof typeof REASONS,
    readonly path: string,
  ) {
    super(`${REASONS[code]}: ${path.slice(0, 500)}`);
    this.name = "FileError";
  }

  /** The message, without the path. */
  get reason(): string {
    return REASONS[this.code];
  }
}

export const isDirectory = (node: TreeNode): node is DirectoryNode => "children" in node;

export const modeOf = (node: TreeNode) => (isDirectory(node) ? 0o755 : 0o644);

export const sizeOf = (node: TreeNode) => (isDirectory(node) ? 0 : node.size);

const newDirectory = (): DirectoryNode => ({ modifiedMs: Date.now(), children: new Map() });

const bytesIn = (text: string) => new TextEncoder().encode(text).length;

/** Gives the names on the way to a path, which is relative to the home directory unless it is absolute. */
function namesOf(path: string): string[] {
  if (typeof path !== "string" || path === "" || /[\0\p{Surrogate}]/u.test(path)) throw new FileError("EINVAL", String(path));
  const names: string[] = [];
  for (const name of (path.startsWith("/") ? path : `${HOME}/${path.replace(/^~(\/|$)/, "")}`).split("/")) {
    if (name === "..") names.pop();
    else if (name !== "" && name !== ".") names.push(name);
  }
  if (bytesIn(pathOf(names)) >= MAX_PATH_BYTES || names.some((name) => bytesIn(name) > MAX_NAME_BYTES)) {
    throw new FileError("ENAMETOOLONG", path);
  }
  return names;
}

const pathOf = (names: string[]) => `/${names.join("/")}`;

export const absolute = (path: string) => pathOf(namesOf(path));

export const childPath = (parent: string, name: string) => `${parent === "/" ? "" : parent}/${name}`;

interface Usage {
  bytes: number;
  entries: number;
}

/** Adds what a node takes to a usage, or with a sign of -1 takes it away. */
function count(usage: Usage, node: TreeNode | undefined, sign: 1 | -1): Usage {
  if (!node) return usage;
  usage.bytes += sign * sizeOf(node);
  usage.entries += sign;
  if (isDirectory(node)) for (const child of node.children.values()) count(usage, child, sign);
  return usage;
}

function copyOf<Node extends TreeNode>(node: Node): Node {
  if (!isDirectory(node)) return { ...node, chunks: [...node.chunks] };
  return { ...node, children: new Map([...node.children].map(([name, child]) => [name, copyOf(child)])) };
}

/** Gives all that is below a directory, each directory ahead of its contents. */
export function* walk(path: string, directory: DirectoryNode): Generator<[string, TreeNode]> {
  for (const [name, child] of directory.children) {
    yield [childPath(path, name), child];
    if (isDirectory(child)) yield* walk(childPath(path, name), child);
  }
}

export class FileTree {
  readonly #used: Usage;
  /** The paths that the other copy has yet to hear of. */
  readonly #changed = new Set<string>();

  constructor(
    readonly capacity: number,
    readonly root: DirectoryNode = newDirectory(),
  ) {
    this.#used = count({ bytes: 0, entries: 0 }, root, 1);
  }

  /** Has the directories that a server's isolate starts with. */
  static fresh(capacity: number): FileTree {
    const tree = new FileTree(capacity);
    for (const path of [HOME, "/root", "/tmp"]) tree.makeDir(path, true);
    return tree;
  }

  copy(): FileTree {
    return new FileTree(this.capacity, copyOf(this.root));
  }

  find(path: string): TreeNode | undefined {
    let node: TreeNode | undefined = this.root;
    for (const name of namesOf(path)) node = node && isDirectory(node) ? node.children.get(name) : undefined;
    return node;
  }

  stat(path: string): TreeNode {
    const names = namesOf(path);
    const node = names.length > 0 ? this.#parentOf(names).children.get(names[names.length - 1]) : this.root;
    if (!node) throw new FileError("ENOENT", path);
    return node;
  }

  /** The caller must not change what it is given. */
  read(path: string): Uint8Array {
    const file = this.stat(path);
    if (isDirectory(file)) throw new FileError("EISDIR", path);
    if (file.chunks.length !== 1) file.chunks = [concatenate(file.chunks)];
    return file.chunks[0];
  }

  list(path: string): [string, TreeNode][] {
    const directory = this.stat(path);
    if (!isDirectory(directory)) throw new FileError("ENOTDIR", path);
    return [...directory.children].sort(([a], [b]) => (a < b ? -1 : 1));
  }

  /** It keeps data. With makeParents it makes those, unless the file would not fit. */
  write(path: string, data: Uint8Array, { append = false, makeParents = false } = {}): FileNode {
    const names = namesOf(path);
    const old = this.find(path);
    if (old && isDirectory(old)) throw new FileError("EISDIR", path);
    const kept = append && old ? old : { size: 0, chunks: [] };
    const file: FileNode = { modifiedMs: Date.now(), size: kept.size + data.length, chunks: kept.chunks };
    this.#checkRoom(old, file, path);
    const parent = pathOf(names.slice(0, -1));
    if (makeParents && !this.find(parent)) this.makeDir(parent, true);
    this.#put(names, file);
    file.chunks.push(data);
    return file;
  }

  makeDir(path: string, recursive: boolean): DirectoryNode {
    const names = namesOf(path);
    if (!recursive && this.find(path)) throw new FileError("EEXIST", path);
    let directory = recursive ? this.root : this.#parentOf(names);
    for (let depth = recursive ? 0 : names.length - 1; depth < names.length; depth++) {
      const next = directory.children.get(names[depth]) ?? this.#put(names.slice(0, depth + 1), newDirectory());
      if (!isDirectory(next)) throw new FileError(depth === names.length - 1 ? "EEXIST" : "ENOTDIR", path);
      directory = next;
    }
    return directory;
  }

  remove(path: string, recursive: boolean) {
    const node = this.stat(path);
    if (node === this.root) throw new FileError("EINVAL", path);
    if (isDirectory(node) && node.children.size > 0 && !recursive) throw new FileError("ENOTEMPTY", path);
    this.#put(namesOf(path), undefined);
  }

  rename(from: string, to: string) {
    const node = this.stat(from);
    const replaced = this.find(to);
    if (replaced === node) return;
    if (node === this.root || absolute(to).startsWith(`${absolute(from)}/`)) throw new FileError("EINVAL", to);
    if (replaced && isDirectory(replaced) !== isDirectory(node)) throw new FileError(isDirectory(node) ? "ENOTDIR" : "EISDIR", to);
    if (replaced && isDirectory(replaced) && replaced.children.size > 0) throw new FileError("ENOTEMPTY", to);
    this.#parentOf(namesOf(to));
    if (isDirectory(node)) for (const [path] of walk(absolute(to), node)) namesOf(path); // none may grow too long
    this.#put(namesOf(from), undefined);
    this.#put(namesOf(to), node);
  }

  /** Gives what has changed since the last call, for apply. */
  takeChanges(): Change[] {
    const changes = [...this.#changed].sort().map((path): Change => [path, this.find(path)]);
    this.#changed.clear();
    return changes;
  }

  /** Takes the changes of the other copy. */
  apply(changes: Change[]) {
    for (const [path, node] of changes) {
      const names = namesOf(path);
      const parent = this.find(pathOf(names.slice(0, -1)));
      if (parent && isDirectory(parent)) this.#replace(parent, names[names.length - 1], node);
    }
  }

  #parentOf(names: string[]): DirectoryNode {
    let directory = this.root;
    for (const name of names.slice(0, -1)) {
      const next = directory.children.get(name);
      if (!next || !isDirectory(next)) throw new FileError(next ? "ENOTDIR" : "ENOENT", pathOf(names));
      directory = next;
    }
    return directory;
  }

  #checkRoom(old: TreeNode | undefined, node: TreeNode | undefined, path: string) {
    const { bytes, entries } = count(count({ ...this.#used }, old, -1), node, 1);
    if (bytes > this.capacity || entries > maxEntries(this.capacity)) throw new FileError("ENOSPC", path);
  }

  #put<Node extends TreeNode | undefined>(names: string[], node: Node): Node {
    const [parent, name, path] = [this.#parentOf(names), names[names.length - 1], pathOf(names)];
    this.#checkRoom(parent.children.get(name), node, path);
    this.#replace(parent, name, node);
    this.#changed.add(path);
    return node;
  }

  #replace(parent: DirectoryNode, name: string, node: TreeNode | undefined) {
    count(count(this.#used, parent.children.get(name), -1), node, 1);
    if (node) parent.children.set(name, node);
    else parent.children.delete(name);
  }
}

export function concatenate(chunks: Uint8Array[]): Uint8Array<ArrayBuffer> {
  const whole = new Uint8Array(chunks.reduce((sum, chunk) => sum + chunk.length, 0));
  let offset = 0;
  for (const chunk of chunks) {
    whole.set(chunk, offset);
    offset += chunk.length;
  }
  return whole;
}
