// Makes calls that succeed and that fail with E2B's SDK, at once, and prints their outcomes.
const { Sandbox } = require('../js/local.cjs')

/** @type {string} */
const existing = process.argv[2]

Promise.all([
  Sandbox.setTimeout(existing, 600_000),
  Sandbox.getInfo(existing).then((info) => info.sandboxId),
  Sandbox.connect('missing').catch((error) => error.name),
]).then((outcomes) => console.log(...outcomes))
