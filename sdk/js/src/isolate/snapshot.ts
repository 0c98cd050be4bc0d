// The portable snapshot, which docs/browser.md describes. node/isolate/portable reads and writes it too.

import { ENGINE } from "skerry:engine-name";
import { isObject } from "../schema.js";
import type { ContextInfo } from "./context.js";
import { absolute, concatenate, FileError, FileTree, isDirectory, walk } from "./filetree.js";
import { readAtMost } from "./network.js";
import { maxStateBytes, PAGE_BYTES } from "./protocol.js";

const MAGIC = "skerry-isolate ";
const FORMAT = 1;
const MAX_LINE_BYTES = 128 << 10;
/** For the lines of all records together. */
const MAX_LINES_BYTES = 32 << 20;
/** The default ones, and those that a server lets clients add. */
const MAX_CONTEXTS = 2 + 32;

/** A snapshot is damaged, is for another engine, or is too large for the isolate's limits. */
export class SnapshotError extends Error {
  override name = "SnapshotError";
}

export interface Contents {
  contexts: { info: ContextInfo; pages: readonly Uint8Array[] }[];
  files: FileTree;
}

/** Each is a line of JSON, which as many bytes follow as its size says. */
type SnapshotRecord =
  | { type: "engine"; name: string; size?: 0 }
  | ({ type: "context"; size?: number } & Omit<ContextInfo, "count"> & { count?: number })
  | { type: "file" | "directory"; path: string; modifiedMs?: number; size?: number };

const through = (parts: Uint8Array[], transform: GenericTransformStream) =>
  new Blob(parts as BlobPart[]).stream().pipeThrough<Uint8Array>(transform);

const encode = (text: string) => new TextEncoder().encode(text);

const lineOf = (record: SnapshotRecord) => encode(`${JSON.stringify(record)}\n`);

function* partsOf({ contexts, files }: Contents): Generator<Uint8Array> {
  yield lineOf({ type: "engine", name: ENGINE });
  for (const { info, pages } of contexts) {
    yield lineOf({ type: "context", ...info, size: pages.length * PAGE_BYTES });
    yield* pages;
  }
  for (const [path, node] of walk("/", files.root)) {
    const attributes = { path, modifiedMs: node.modifiedMs };
    if (isDirectory(node)) {
      yield lineOf({ type: "directory", ...attributes });
    } else {
      yield lineOf({ type: "file", ...attributes, size: node.size });
      yield* node.chunks;
    }
  }
}

export async function writeSnapshot(contents: Contents): Promise<Uint8Array<ArrayBuffer>> {
  const compressed = await new Response(through([...partsOf(contents)], new CompressionStream("gzip"))).arrayBuffer();
  return concatenate([encode(`${MAGIC}${FORMAT}\n`), new Uint8Array(compressed)]);
}

const damaged = (why: string) => new SnapshotError(`the snapshot is damaged: ${why}`);

const tooLarge = (option: string) => new SnapshotError(`the snapshot is over the isolate's limits; raise ${option}`);

/** Returns what follows the first line. */
function checkFormat(snapshot: Uint8Array): Uint8Array {
  const [line, format] = new RegExp(`^${MAGIC}(\\d{1,9})\n`).exec(new TextDecoder().decode(snapshot.subarray(0, 32))) ?? [];
  if (!line) throw new SnapshotError("this is not an isolate's portable snapshot");
  if (Number(format) !== FORMAT) throw new SnapshotError(`the snapshot has format ${format}, and this package reads ${FORMAT}; upgrade it`);
  return snapshot.subarray(line.length);
}

const isCount = (n: unknown) => Number.isSafeInteger(n) && Number(n) >= 0;

function* recordsIn(data: Uint8Array): Generator<[SnapshotRecord, Uint8Array]> {
  for (let offset = 0; offset < data.length; ) {
    const start = offset + data.subarray(offset, offset + MAX_LINE_BYTES).indexOf("\n".charCodeAt(0)) + 1;
    let record: SnapshotRecord;
    try {
      record = JSON.parse(new TextDecoder().decode(data.subarray(offset, start)));
    } catch {
      throw damaged("a record is not a line of JSON");
    }
    offset = start + (record?.size ?? 0);
    if (!isObject(record) || !isCount(record.size ?? 0) || offset > data.length) throw damaged("a record has a wrong size");
    yield [record, data.subarray(start, offset)];
  }
}

function checkEngine(record: SnapshotRecord | undefined) {
  if (record?.type !== "engine") throw damaged("it does not name its engine");
  if (record.name === ENGINE) return;
  const theirs = JSON.stringify(record.name)?.slice(0, 100);
  throw new SnapshotError(
    `the snapshot is of the engine ${theirs}, and this package has "${ENGINE}"; resume it with the release that made it`,
  );
}

function addContext({ contexts }: Contents, { id, language, cwd, count = 0 }: SnapshotRecord & { type: "context" }, state: Uint8Array) {
  const isKnown = ["javascript", "typescript"].includes(language);
  const isNew = typeof id === "string" && contexts.length < MAX_CONTEXTS && contexts.every(({ info }) => info.id !== id);
  if (!isKnown || !isNew || typeof cwd !== "string" || !isCount(count) || state.length % PAGE_BYTES !== 0)
    throw damaged("a context is malformed");
  const pages = Array.from({ length: state.length / PAGE_BYTES }, (_, i) => state.slice(i * PAGE_BYTES, (i + 1) * PAGE_BYTES));
  contexts.push({ info: { id, language, cwd, count }, pages });
}

function addFile({ files }: Contents, { type, path, modifiedMs }: SnapshotRecord & { type: "file" | "directory" }, data: Uint8Array) {
  try {
    if (absolute(path) !== path) throw new Error(`the path ${path.slice(0, 200)} is not absolute and clean`);
    if (type === "file" && files.find(path)) throw new FileError("EEXIST", path);
    const node = type === "file" ? files.write(path, data.slice(), { makeParents: true }) : files.makeDir(path, true);
    if (Number.isSafeInteger(modifiedMs)) node.modifiedMs = Number(modifiedMs);
  } catch (error) {
    throw error instanceof FileError && error.code === "ENOSPC" ? tooLarge("diskMB") : damaged((error as Error).message);
  }
}

export async function readSnapshot(snapshot: Uint8Array, memoryBytes: number, diskBytes: number): Promise<Contents> {
  const inflated = through([checkFormat(snapshot)], new DecompressionStream("gzip"));
  // As on a server, all contexts together may have twice what one may.
  const data = await readAtMost(inflated, MAX_LINES_BYTES + 2 * maxStateBytes(memoryBytes) + diskBytes).catch(() => {
    throw damaged("it is cut short, or its checksum is wrong");
  });
  if (!data) throw tooLarge("memoryMB or diskMB");

  const contents: Contents = { contexts: [], files: FileTree.fresh(diskBytes) };
  const records = recordsIn(data);
  checkEngine(records.next().value?.[0]);
  for (const [record, bytes] of records) {
    if (record.type === "file" || record.type === "directory") addFile(contents, record, bytes);
    else if (record.type !== "context") throw damaged("a record is of an unknown type");
    else if (bytes.length > maxStateBytes(memoryBytes)) throw tooLarge("memoryMB");
    else addContext(contents, record, bytes);
  }
  return contents;
}
