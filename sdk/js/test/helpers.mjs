import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { Isolate } from "skerry/isolate";

export async function start(t, options) {
  const isolate = await Isolate.create(options);
  t.after(() => isolate.close());
  return isolate;
}

/** Runs a cell that has to succeed, and gives its last value as text. */
export async function value(sandbox, code, options) {
  const { error, text } = await sandbox.runCode(code, options);
  assert.equal(error, undefined);
  return text;
}

/** Gives the origin of a server on loopback. */
export async function serve(t, handle) {
  const server = createServer(handle).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
