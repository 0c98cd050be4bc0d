// Sandbox, against a server that misbehaves. tools/test/e2e runs it against a real one.
import assert from "node:assert/strict";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { CellInterruptedError, describeTools, Sandbox } from "skerry";
import { serve } from "./helpers.mjs";

for (const name of Object.keys(process.env).filter((name) => /^(E2B|SKERRY)_/.test(name))) delete process.env[name];
// So that even a fault here could reach nothing but loopback.
process.env.E2B_DEBUG = "true";
process.env.E2B_DOMAIN = "localhost";

const call = (id, name) => JSON.stringify({ type: "tool_call", id, name, arguments: {} });

/** Its cells write those lines, and then stay open unless ends is set. */
async function sandboxThatSends(t, lines, ends = false) {
  const apiUrl = await serve(t, (request, response) => {
    if (request.url.endsWith("/sandboxes")) return response.writeHead(201).end('{"sandboxID":"s","envdVersion":"0.5.7"}');
    if (request.url === "/tools/results") return response.writeHead(204).end();
    response.write(lines.map((line) => `${line}\n`).join(""));
    if (ends) response.end();
  });
  return Sandbox.create({ apiUrl, apiKey: "e2b_00" });
}

test("it never falls back on E2B's hosts, and keeps their key from others", async (t) => {
  await assert.rejects(Sandbox.create(), /Skerry needs its apiUrl/);
  assert.throws(() => Sandbox.list(), /Skerry needs its apiUrl/);
  const bodies = [];
  const apiUrl = await serve(t, async (request, response) => {
    bodies.push([request.headers["x-api-key"], (await json(request)).metadata]);
    response.writeHead(201).end('{"sandboxID":"s","envdVersion":"0.5.7"}');
  });
  process.env.E2B_API_KEY = "e2b_00";
  await assert.rejects(Sandbox.create({ apiUrl }), /Skerry needs its apiKey/);
  process.env.E2B_API_URL = `${apiUrl}/`;
  await Sandbox.create("base", { timeline: true, metadata: { a: "b" } });
  assert.deepEqual(bodies, [["e2b_00", { a: "b", "skerry.timeline": "on" }]]);
});

test("a sandbox that breaks the protocol loses its cell", async (t) => {
  const cases = [
    [/none of its tools/, [call("1", "constructor")], {}],
    [/malformed line/, ["null"], {}],
    [/over 1 calls at once/, [call("1", "wait"), call("2", "wait")], { wait: 1 }],
    [/cut off.*wait \(1\)/, [call("1", "wait")], { wait: 1 }, true],
  ];
  for (const [message, lines, toolCalls, ends] of cases) {
    const sandbox = await sandboxThatSends(t, lines, ends);
    const cell = sandbox.runCode("", { tools: { wait: () => new Promise(() => {}) }, toolConcurrency: 1 });
    await assert.rejects(cell, { name: CellInterruptedError.name, message, toolCalls });
  }
});

test("a timeout or a signal ends a cell with tools", async (t) => {
  const sandbox = await sandboxThatSends(t, [call("1", "stop")]);
  const stop = new AbortController();
  await assert.rejects(sandbox.runCode("", { tools: { stop() {} }, timeoutMs: 50 }), /timed out/);
  await assert.rejects(sandbox.runCode("", { tools: { stop: () => stop.abort() }, signal: stop.signal }), /cancelled/);
});

test("describeTools", () => {
  const inputSchema = { type: "object", properties: { query: { type: "string" } } };
  assert.deepEqual(describeTools({ search: { description: "Searches.", inputSchema, run() {} } }), [
    { name: "search", description: "Searches.", input_schema: { ...inputSchema, additionalProperties: false } },
  ]);
  assert.throws(() => describeTools({ search: 1 }), /must be a function/);
});
