import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { gunzipSync, gzipSync } from "node:zlib";
import { Isolate } from "skerry/isolate";
import { serve, start, value } from "./helpers.mjs";

const FIRST_LINE = "skerry-isolate 1\n";
const pack = (...parts) => Buffer.concat([Buffer.from(FIRST_LINE), gzipSync(Buffer.concat(parts.map((part) => Buffer.from(part))))]);
const unpack = (snapshot) => gunzipSync(snapshot.subarray(FIRST_LINE.length));
const line = (record) => `${JSON.stringify(record)}\n`;
const engineLineOf = (snapshot) => `${unpack(snapshot).toString("latin1").split("\n")[0]}\n`;

test("a snapshot has variables, promises and files, and no rights", async (t) => {
  const server = await serve(t, (_, response) => response.end());
  const source = await start(t, { fetch: true, envs: { WHO: "source" } });
  await value(source, "const count = ((n) => () => ++n)(0); count(); let wake; const woken = new Promise((done) => (wake = done))");
  await value(source, "const typed: number = 7", { language: "ts" });
  await source.files.write("dir/é.bin", new Uint8Array([0, 10, 255]));

  const copy = await Isolate.restore(new Blob([await source.snapshot()]), { envs: { WHO: "copy" } });
  t.after(() => copy.close());
  assert.equal(await value(copy, "wake(5); [count(), await woken, process.env.WHO].join()"), "2,5,copy");
  assert.equal(await value(copy, "typed", { language: "ts" }), "7");
  assert.deepEqual([...(await copy.files.read("dir/é.bin", { format: "bytes" }))], [0, 10, 255]);
  assert.match(await value(copy, `await fetch("${server}").catch((error) => error.message)`), /has no network/);
});

test("the fixture of format 1 opens", async (t) => {
  const fixture = readFileSync(new URL("../../../proto/stored/storedtest/testdata/portable-isolate/1/snapshot", import.meta.url));
  await assert.rejects(Isolate.restore(fixture), /of the engine "fake-1"/);
  // Only its contexts need that engine.
  const records = unpack(fixture);
  const files = records.subarray(records.indexOf('{"type":"directory"'));
  const isolate = await Isolate.restore(pack(engineLineOf(await (await start(t)).snapshot()), files));
  t.after(() => isolate.close());
  assert.equal(await isolate.files.read("notes/é.txt"), "kept\n");
  assert.equal((await isolate.files.getInfo("notes/é.txt")).modifiedTime.toISOString(), "2026-01-02T03:04:05.006Z");
});

test("a bad snapshot gets a clear error", async (t) => {
  const good = await (await start(t)).snapshot();
  const engine = engineLineOf(good);
  const flipped = good.map((byte, i) => (i === good.length - 6 ? ~byte : byte));
  const context = (size) => line({ type: "context", id: "default-javascript", language: "javascript", cwd: "/", size });
  const cases = [
    [/not an isolate's portable snapshot/, new Uint8Array()],
    [/has format 99/, Buffer.from("skerry-isolate 99\n")],
    [/cut short/, good.subarray(0, -100)],
    [/checksum/, flipped],
    [/does not name its engine/, pack("")],
    [/not a line of JSON/, pack(engine, "{")],
    [/wrong size/, pack(engine, line({ type: "file", path: "/a", size: 2 }), "1")],
    [/not absolute and clean/, pack(engine, line({ type: "file", path: "/a/../b" }))],
    [/not a directory/, pack(engine, line({ type: "file", path: "/a" }), line({ type: "file", path: "/a/b" }))],
    [/raise diskMB/, pack(engine, line({ type: "file", path: "/a", size: 2 << 20 }), new Uint8Array(2 << 20))],
    [/raise memoryMB/, pack(engine, context(41 << 20), new Uint8Array(41 << 20))],
    [/cannot be resumed/, pack(engine, context(1 << 20), new Uint8Array(1 << 20).fill(0xaa))],
  ];
  for (const [message, snapshot] of cases) {
    await assert.rejects(Isolate.restore(snapshot, { limits: { memoryMB: 16, diskMB: 1 } }), { name: "SnapshotError", message });
  }
});
