// sdk/js in a page of somebody else's. portable_test.go sets the scene.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const { createServer } = require("node:http");
const path = require("node:path");
const { after, before, test } = require("node:test");
const { launch } = require("./tab.cjs");

const SDK = path.join(__dirname, "../../../../sdk/js");
const dist = (name) => readFileSync(path.join(SDK, "dist", name));

let browser, server, origin;
const requests = [];

before(async () => {
  const contents = 'export * from "skerry/isolate"';
  const options = { stdin: { contents, resolveDir: SDK }, bundle: true, format: "esm", write: false };
  const scripts = {
    "/bundle.js": require(path.join(SDK, "node_modules/esbuild")).buildSync(options).outputFiles[0].text,
    ...Object.fromEntries(["isolate.js", "worker.js", "worker-source.js"].map((name) => [`/${name}`, dist(name)])),
  };
  server = createServer((request, response) => {
    if (scripts[request.url]) return response.writeHead(200, { "Content-Type": "text/javascript" }).end(scripts[request.url]);
    if (request.url === "/whoami") {
      requests.push([request.headers.cookie, request.headers.referer]);
      return response.writeHead(200, { "Cache-Control": "max-age=600" }).end(request.headers.cookie ?? "nobody");
    }
    const policy = request.url === "/strict" ? { "Content-Security-Policy": "default-src 'self'" } : {};
    response.writeHead(200, { "Content-Type": "text/html", "Set-Cookie": "session=private", ...policy }).end("<!doctype html>");
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  origin = `http://127.0.0.1:${server.address().port}`;
  browser = await launch();
});

after(async () => {
  await browser.close();
  server.close();
});

/** Runs a function in a new page, and gives it the package from that URL. */
async function inPage({ at = "/", from = "/isolate.js" }, work, argument) {
  const page = await browser.newPage();
  try {
    await page.goto(origin + at);
    const sdk = await page.evaluateHandle((url) => import(url), from);
    return await sdk.evaluate(work, argument);
  } finally {
    await page.close();
  }
}

test("a bundled page has state, files, tools, limits and forks", async () => {
  const seen = await inPage({ from: "/bundle.js" }, async ({ Isolate }) => {
    const isolate = await Isolate.create({ limits: { memoryMB: 16 } });
    const run = async (one, code, options) => {
      const { text, error } = await one.runCode(code, options);
      return error?.name ?? text;
    };
    await isolate.files.write("n.ts", "export const n: number = 20");
    const stop = new AbortController();
    const seen = [
      await run(isolate, "import { n } from './n.ts'; let total = await add(n, 1); total", { tools: { add: (a, b) => a + b } }),
      await run(isolate, "[typeof document, typeof postMessage, typeof indexedDB].join()"),
      await run(isolate, "for (;;);", { timeoutMs: 100 }),
      await run(isolate, "(function deeper() { deeper(); })()"),
      await run(isolate, "const proxy = new Proxy({}, { get: (_, key) => proxy[key] }); proxy.a"),
      await run(isolate, "const hoard = []; for (;;) hoard.push(new Uint8Array(1 << 20))"),
      await run(isolate, "total = 0; console.log(); for (;;);", { signal: stop.signal, onStdout: () => stop.abort() }),
    ];
    const [copy] = await isolate.fork();
    return [...seen, await run(copy, "total *= 2"), await run(isolate, "total")];
  });
  assert.deepEqual(seen, [
    "21",
    "undefined,undefined,undefined",
    "TimeoutError",
    "RangeError",
    "RangeError",
    "MemoryError",
    "Interrupted",
    "42",
    "21",
  ]);
});

test("fetch is off by default, and has neither the page's cookies nor its cache", async () => {
  const seen = await inPage({}, async ({ Isolate }) => {
    const code = `await fetch("${location.origin}/whoami").then((response) => response.text(), (error) => error.message)`;
    const seen = [await (await fetch("/whoami")).text()];
    for (const options of [{}, { fetch: [location.origin] }]) seen.push((await (await Isolate.create(options)).runCode(code)).text);
    return seen;
  });
  assert.match(seen.join(), /^session=private,fetch failed: the isolate has no network.*,nobody$/);
  assert.deepEqual(requests.slice(1), [[undefined, undefined]]);
});

test("a page with a strict policy is told to start the worker itself, and can", async () => {
  const [refusal, text] = await inPage({ at: "/strict" }, async ({ Isolate }) => [
    await Isolate.create().catch((error) => error.message),
    (await (await Isolate.create({ worker: () => new Worker("/worker.js") })).runCode("6 * 7")).text,
  ]);
  assert.match(refusal, /content security policy .* option worker/);
  assert.equal(text, "42");
});

test("a snapshot goes from a page to a server, and back", async (t) => {
  const { Sandbox } = await import(path.join(SDK, "dist/index.js"));
  const there = await inPage({}, async ({ Isolate }) => {
    const isolate = await Isolate.create();
    await isolate.files.write("log", "page ");
    await isolate.runCode(`import fs from "node:fs"; const url = new URL("https://a.test/"); const next = ((n) => () => ++n)(0); next();
      const key = await crypto.subtle.generateKey({ name: "HMAC", hash: "SHA-256" }, false, ["sign", "verify"]);
      const signature = await crypto.subtle.sign("HMAC", key, new Uint8Array(1));`);
    await isolate.runCode("let typed: number = 7", { language: "ts" });
    return (await isolate.snapshot()).toBase64();
  });
  const box = await Sandbox.fromIsolateSnapshot(Buffer.from(there, "base64"));
  t.after(() => box.kill());
  const check =
    "[next(), url.href, await crypto.subtle.verify('HMAC', key, signature, new Uint8Array(1)), fs.readFileSync('log', 'utf8')].join()";
  assert.equal(
    (await box.runCode(`url.pathname = "server"; fs.appendFileSync("log", "server"); ${check}`)).text,
    "2,https://a.test/server,true,page server",
  );
  assert.equal((await box.runCode("typed++", { language: "ts" })).text, "7");

  const back = Buffer.from(await box.exportIsolate()).toString("base64");
  const work = async ({ Isolate }, [snapshot, check]) => {
    const isolate = await Isolate.restore(Uint8Array.fromBase64(snapshot));
    return [(await isolate.runCode(check)).text, (await isolate.runCode("typed", { language: "ts" })).text];
  };
  assert.deepEqual(await inPage({}, work, [back, check]), ["3,https://a.test/server,true,page server", "8"]);
});
