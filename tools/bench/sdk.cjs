// Takes the name of a step on each line, and answers with its time in milliseconds.
const { createInterface } = require("node:readline");
const { Sandbox } = require("@e2b/code-interpreter");

const create = () => Sandbox.create(process.env.TEMPLATE, { timeoutMs: 600_000 });

async function cell(sandbox) {
  const { text, error } = await sandbox.runCode("1 + 1");
  if (text !== "2") throw new Error(`1 + 1 gave ${text}: ${error?.value}`);
}

let kept;
const steps = {
  async lifecycle() {
    const sandbox = await create();
    await cell(sandbox);
    await sandbox.kill();
  },
  async open() {
    kept = await create();
  },
  cell: () => cell(kept),
  command: () => kept.commands.run("true"),
  close: () => kept.kill(),
};

(async () => {
  for await (const name of createInterface({ input: process.stdin })) {
    const began = performance.now();
    await steps[name]();
    console.log((performance.now() - began).toFixed(3));
  }
})();
