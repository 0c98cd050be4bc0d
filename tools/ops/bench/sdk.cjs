// Takes a step on each line, as [name, argument], and answers with its time in milliseconds.
const { createInterface } = require("node:readline");
const { Sandbox } = require("@e2b/code-interpreter");

const timeoutMs = 1_800_000;
const limits = { timeoutMs, requestTimeoutMs: 600_000 };

// What steps have made, until discard or close.
let kept;
const copies = [];
const snapshots = [];

const create = (options) => Sandbox.create(process.env.TEMPLATE, { ...limits, ...options });

async function run(sandbox, code) {
  const { text, error } = await sandbox.runCode(code, limits);
  if (error) throw new Error(`${code} gave ${error.name}: ${error.value}`);
  return text;
}

async function cell(sandbox) {
  const text = await run(sandbox, "1 + 1");
  if (text !== "2") throw new Error(`1 + 1 gave ${text}`);
}

async function firstResult(copy) {
  if (copy instanceof Error) throw copy;
  copies.push(copy);
  await cell(copy);
}

// Unlike Promise.all, this leaves nothing under way when one fails.
async function all(promises) {
  const failed = (await Promise.allSettled(promises)).find(({ status }) => status === "rejected");
  if (failed) throw failed.reason;
}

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
  run: (code) => run(kept, code),
  runInCopies: (code) => all(copies.map((copy) => run(copy, code))),
  bypass: () => create({ apiHeaders: { "Skerry-Pool": "bypass" } }).then(firstResult),
  create: (count) => all(Array.from({ length: count }, () => create().then(firstResult))),
  async fork(count) {
    const children = await kept.fork({ ...limits, count });
    await all(children.map(firstResult));
  },
  async snapshot() {
    snapshots.push(await kept.createSnapshot(limits));
  },
  discard: () => all(copies.splice(0).map((copy) => copy.kill())),
  async close() {
    await steps.discard();
    await kept?.kill();
    kept = undefined;
    await all(snapshots.splice(0).map(({ snapshotId }) => Sandbox.deleteSnapshot(snapshotId)));
  },
};

(async () => {
  try {
    for await (const line of createInterface({ input: process.stdin })) {
      const [name, argument] = JSON.parse(line);
      const began = performance.now();
      await steps[name](argument);
      console.log((performance.now() - began).toFixed(3));
    }
  } finally {
    await steps.close();
  }
})();
