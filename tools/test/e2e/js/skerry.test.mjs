// sdk/js's Sandbox, with tools and the timeline, in a Linux sandbox and in an isolate.
import assert from "node:assert/strict";
import { test } from "node:test";
import { NotFoundError, Sandbox } from "../../../../sdk/js/dist/index.js";

const tools = {
  add: (a, b) => a + b,
  echo: (...all) => all,
  price: {
    inputSchema: { type: "object", properties: { item: { type: "string" }, count: { type: "integer" } }, required: ["item"] },
    run: ({ item, count = 1 }) => (item === "tea" ? 2.5 * count : Promise.reject(new RangeError(`no ${item}`))),
  },
};

async function start(t, template, options) {
  const box = await Sandbox.create(template, options);
  t.after(() => box.kill());
  return box;
}

test("tools in Python", async (t) => {
  const box = await start(t, "base");
  const lines = [];
  const { text, error } = await box.runCode("print(add(1, 2)); [price('tea', count=2), echo(1, a=2)]", { tools, onStdout: ({ line }) => lines.push(line) });
  assert.deepEqual([error, lines, text], [undefined, ["3\n"], "[5, [1, {'a': 2}]]"]);
  assert.match((await box.runCode("price('jam')", { tools })).error.value, /RangeError: no jam/);
  assert.match((await box.runCode("again()", { tools: { again: () => box.runCode("1") } })).error.value, /context that is waiting/);
  await assert.rejects(box.runCode("1", { tools: { class: () => 1 } }), /400: .*reserved/);
  await assert.rejects(box.exportIsolate(), /400: .*isolate-js/);
});

test("tools and the timeline of an isolate", async (t) => {
  const box = await start(t, "isolate-js", { timeline: true });
  assert.equal((await box.runCode("let x = await add(await price({ item: 'tea' }), 0.5); x", { tools })).text, "3");
  await box.files.write("notes.txt", "oops\n");
  await box.runCode("x = 4");

  const steps = await box.timeline();
  assert.deepEqual([steps.current, ...steps.map(({ kind }) => kind)], [3, "cell", "write", "cell"]);
  assert.match(await box.stepDiff(steps[1]), /^\+oops$/m);
  await assert.rejects(box.step(99), NotFoundError);
  await box.rewind(1);
  assert.deepEqual([(await box.runCode("x")).text, await box.files.exists("notes.txt")], ["3", false]);

  const [child] = await box.fork({ step: 3 });
  t.after(() => child.kill());
  assert.equal((await child.runCode("await add(x, 1)", { tools })).text, "5");
  await box.kill();
  const revived = await Sandbox.fromStep(box.sandboxId, 2);
  t.after(() => revived.kill());
  assert.equal(await revived.files.read("notes.txt"), "oops\n");
  assert.equal((await Sandbox.timeline(box.sandboxId)).length, 4);
});
