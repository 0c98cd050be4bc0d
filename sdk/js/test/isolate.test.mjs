// The built package's isolates, in threads of Node.js. tools/test/e2e/browser runs them in a browser.
import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { Isolate } from "skerry/isolate";
import { serve, start, value } from "./helpers.mjs";

test("cells keep state, and stream their output", async (t) => {
  const isolate = await start(t);
  const lines = [];
  const first = await isolate.runCode("let n = 20; console.log('é', n); console.error('no'); ({ n })", {
    onStdout: ({ line }) => lines.push(line),
  });
  assert.deepEqual([first.logs, lines], [{ stdout: ["é 20\n"], stderr: ["no\n"] }, ["é 20\n"]]);
  assert.deepEqual(first.results[0].json, { n: 20 });
  const second = await isolate.runCode("await new Promise((done) => setTimeout(done, 5)); n + 22");
  assert.deepEqual([second.text, second.executionCount], ["42", 2]);

  assert.equal((await isolate.runCode("null.x")).error.name, "TypeError");
  assert.equal((await isolate.runCode("let = = 1")).error.name, "SyntaxError");
  assert.equal(
    await value(isolate, "new URL('../b?c=1', 'https://a.test/x/y').href + crypto.randomUUID().length"),
    "https://a.test/b?c=136",
  );
  await assert.rejects(isolate.runCode("1", { language: "python" }), /isolate-python/);
});

test("cells that are started together run in order", async (t) => {
  const isolate = await start(t, { envs: { A: "a" } });
  const cells = ["const seen = []; await new Promise((done) => setTimeout(done, 20)); seen.push(1)", "seen.push(2)", "seen.join()"];
  assert.equal((await Promise.all(cells.map((code) => value(isolate, code)))).at(-1), "1,2");
  assert.equal(await value(isolate, "process.env.A + process.env.B", { envs: { B: "b" } }), "ab");
  assert.equal(await value(isolate, "process.env.A + process.env.B"), "aundefined");
});

test("TypeScript, in cells and in modules", async (t) => {
  const isolate = await start(t);
  await isolate.files.write("lib/twice.ts", "export const twice = (n: number): number => n * 2;");
  const ts = { language: "ts" };
  await value(isolate, "import { twice } from './lib/twice.ts'; enum Size { Small = 3 }; interface A { a: 1 }", ts);
  assert.equal(await value(isolate, "twice(Size.Small as number)", ts), "6");
  assert.equal((await isolate.runCode("let a: = 1", ts)).error.name, "SyntaxError");
});

test("the page and the code see the same files", async (t) => {
  const isolate = await start(t, { limits: { diskMB: 1 } });
  const { files } = isolate;
  const run = (code) => value(isolate, `import fs from "node:fs"; ${code}`);
  const bytes = new Uint8Array([0, 255, 10]);
  await files.write("in/data.bin", bytes);
  bytes[0] = 1;
  assert.equal(await run("[...fs.readFileSync('in/data.bin')].join()"), "0,255,10");
  await run(
    "fs.mkdirSync('a/b', { recursive: true }); fs.writeFileSync('a/b/c', 'x'); fs.appendFileSync('a/b/c', 'é'); fs.renameSync('a', 'z')",
  );
  assert.equal(await files.read("z/b/c"), "xé");
  await files.remove("in");
  await files.rename("z/b/c", "z/d");
  assert.equal(await run("fs.appendFileSync('z/d', '!'); [fs.existsSync('in'), fs.readdirSync('z')].join()"), "false,b,d");
  assert.deepEqual(
    (await files.list(".", { depth: 2 })).map(({ path, size }) => `${path} ${size}`),
    ["/home/user/z 0", "/home/user/z/b 0", "/home/user/z/d 4"],
  );

  await assert.rejects(files.read("absent"), { name: "FileError", code: "ENOENT" });
  await assert.rejects(files.write("z", ""), { code: "EISDIR" });
  await assert.rejects(files.write("z/d/e", ""), { code: "ENOTDIR" });
  await assert.rejects(files.rename("z", "z/b/z"), { code: "EINVAL" });
  await assert.rejects(files.write("new/big", new Uint8Array(1 << 20)), { code: "ENOSPC" });
  assert.equal(await files.exists("new"), false);
  assert.equal(await run("await fs.promises.writeFile('z/d', new Uint8Array(2 << 20)).catch((error) => error.code)"), "ENOSPC");
  assert.equal(await files.read("z/d"), "xé!");
});

test("tools", async (t) => {
  const isolate = await start(t);
  let [running, most] = [0, 0];
  const tools = {
    add: (a, b = 1) => a + b,
    echo: (anything) => anything,
    price: {
      inputSchema: { type: "object", properties: { item: { type: "string" }, count: { type: "integer" } }, required: ["item"] },
      run: ({ item, count = 1 }) => `${count} ${item}`,
    },
    async slow() {
      most = Math.max(most, ++running);
      await new Promise((done) => setTimeout(done, 5));
      running--;
    },
    never: { timeoutMs: 10, run: () => new Promise(() => {}) },
    fail: () => Promise.reject(new RangeError("no tea")),
    map: () => new Map(),
    again: () => isolate.runCode("1"),
    note: (text) => isolate.files.write("note", text).then(() => null),
  };
  const run = (code, toolConcurrency) => value(isolate, code, { tools, toolConcurrency });
  assert.equal(await run("JSON.stringify([await add(2, 3), await add(2), await echo({}), await echo({ a: 1 })])"), '[5,3,{},{"a":1}]');
  assert.equal(
    await run("[await price('tea', 2), await price({ item: 'jam' }), await price('ale', { count: 3 })].join()"),
    "2 tea,1 jam,3 ale",
  );
  await run("await Promise.all([1, 2, 3, 4, 5].map(() => slow()))", 2);
  assert.equal(most, 2);
  assert.equal(await run("await note('hi'); (await import('node:fs')).readFileSync('note', 'utf8')"), "hi");
  const codes =
    "Promise.all([price(1), price('a', { extra: 1 }), never(), fail(), map(), again()].map((call) => call.catch((e) => e.code)))";
  assert.equal(await run(`(await ${codes}).join()`), "TypeError,TypeError,TimeoutError,RangeError,TypeError,Error");
  assert.equal(await value(isolate, "await add(1).catch((error) => error.code)"), "CellEnded");
  await assert.rejects(isolate.runCode("1", { tools: { class: () => 1 } }), /reserved/);
});

test("a cell ends at each limit, and the state is kept", async (t) => {
  const isolate = await start(t, { limits: { memoryMB: 16, outputMB: 1 } });
  await value(isolate, "let kept = 1");
  const hostile = [
    ["TimeoutError", "for (;;) try { for (;;); } catch {}", { timeoutMs: 100 }],
    ["TimeoutError", "const spin = () => Promise.resolve().then(spin); await spin()", { timeoutMs: 100 }],
    ["TimeoutError", "/^(a+)+$/.test('a'.repeat(60) + '!')", { timeoutMs: 100 }],
    ["TimeoutError", "await never()", { timeoutMs: 100, tools: { never: () => new Promise(() => {}) } }],
    ["MemoryError", "const hoard = []; for (;;) hoard.push(new Uint8Array(1 << 20))"],
    ["RangeError", "(function deeper() { deeper(); })()"],
    ["OutputTooLarge", "for (;;) console.log('x'.repeat(10000))"],
  ];
  for (const [name, code, options] of hostile) {
    assert.equal((await isolate.runCode(code, options)).error?.name, name, code);
    assert.equal(await value(isolate, "kept"), "1", code);
  }
  await assert.rejects(Isolate.create({ limits: { memoryMb: 16 } }), /no limit memoryMb/);
});

test("the time that a cell waits does not count as its CPU time", async (t) => {
  const isolate = await start(t, { limits: { cpuMs: 1000 } });
  assert.equal(await value(isolate, "await new Promise((done) => setTimeout(done, 1100)); 1"), "1");
  assert.equal((await isolate.runCode("let begun = true; for (;;);", { timeoutMs: 0 })).error.name, "TimeoutError");
  assert.equal(await value(isolate, "begun"), "true");
});

test("a worker that is terminated loses only its last turn", async (t) => {
  const isolate = await start(t);
  await value(isolate, "import fs from 'node:fs'; let step = 1; fs.writeFileSync('a', '1')");
  await isolate.files.write("b", "page");
  const stop = new AbortController();
  const code = "step = 2; await ping(); step = 3; fs.writeFileSync('a', '3'); console.log('spinning'); for (;;);";
  const { error } = await isolate.runCode(code, { tools: { ping() {} }, signal: stop.signal, onStdout: () => stop.abort() });
  assert.match(`${error.name}: ${error.value}`, /^Interrupted: .* undone/);
  assert.equal(await value(isolate, "[step, fs.readFileSync('a', 'utf8'), fs.readFileSync('b', 'utf8')].join()"), "2,1,page");

  // The engine cannot be interrupted inside this one call.
  const stuck = await isolate.runCode("step = 4; 'a'.repeat(4e6).indexOf('a'.repeat(2e6) + 'b')", { timeoutMs: 200 });
  assert.equal(stuck.error.name, "TimeoutError");
  assert.equal(await value(isolate, "step"), "2");
});

test("forks go their own ways", async (t) => {
  const parent = await start(t);
  await value(parent, "let n = 1; Math.random(); crypto.randomUUID()");
  await parent.files.write("a", "parent");
  const children = await parent.fork({ count: 2 });
  t.after(() => children.map((child) => child.close()));
  await value(children[0], "n = 2; (await import('node:fs')).appendFileSync('a', '+')");
  const all = [parent, ...children];
  assert.deepEqual(await Promise.all(all.map((one) => value(one, "n"))), ["1", "2", "1"]);
  assert.deepEqual(await Promise.all(all.map((one) => one.files.read("a"))), ["parent", "parent+", "parent"]);
  for (const code of ["Math.random()", "crypto.randomUUID()"]) {
    assert.equal(new Set(await Promise.all(all.map((one) => value(one, code)))).size, 3, code);
  }

  let copy;
  const split = async () => {
    [copy] = await parent.fork();
  };
  await value(parent, "n = 10; await split().catch(() => {}); n = 11", { tools: { split } });
  t.after(() => copy.close());
  parent.close();
  assert.equal(await value(copy, "n"), "10", "the cell goes on only in its source");
  await assert.rejects(parent.runCode("n"), /closed/);
});

test("close ends a cell that waits", async (t) => {
  const isolate = await start(t);
  let signal;
  const hang = {
    run(_, call) {
      signal = call.signal;
      return new Promise(() => isolate.close());
    },
  };
  const cells = [isolate.runCode("await hang()", { tools: { hang } }), isolate.runCode("1")];
  await Promise.all(cells.map((cell) => assert.rejects(cell, /closed/)));
  assert.equal(signal.aborted, true);
});

test("fetch reaches only what the page allows", async (t) => {
  const attempt = (url) => `await fetch(${JSON.stringify(url)}, { method: "POST", body: "hi" }).then((r) => r.text(), (e) => e.message)`;
  const server = await serve(t, async (request, response) => {
    if (request.url === "/away") response.writeHead(307, { Location: "/" }).end();
    else response.end(`${request.method} ${await text(request)}`);
  });
  assert.match(await value(await start(t), attempt(server)), /has no network/);
  const listed = await start(t, { fetch: [server] });
  assert.equal(await value(listed, attempt(server)), "POST hi");
  assert.match(await value(listed, attempt(server.replace("127.0.0.1", "localhost"))), /does not allow/);
  assert.match(await value(listed, attempt(`${server}/away`)), /fetch failed/);
  assert.equal(await value(await start(t, { fetch: true }), attempt(`${server}/away`)), "POST hi");
  const own = await start(t, { fetch: async (request) => new Response(`${request.credentials} ${await request.text()}`) });
  assert.equal(await value(own, attempt(server)), "omit hi");
  await assert.rejects(Isolate.create({ fetch: ["example.test"] }), /origins such as/);
});
