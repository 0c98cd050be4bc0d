// Makes one kind of call into each of some sandboxes that have gone back in time.
const assert = require('node:assert/strict')
const { test } = require('node:test')
const { Sandbox } = require('./local.cjs')

const calls = [
  (box) => box.commands.run('true'),
  (box) => box.runCode('1'),
  (box) => box.files.read('/etc/passwd'),
  (box) => box.files.write('/tmp/large', 'x'.repeat(1 << 20)),
  (box) => box.files.exists('/tmp'),
  (box) => box.files.makeDir('/tmp/made'),
]

test('the first call is told, and the next one runs', async () => {
  const ids = process.env.REWOUND.split(' ')
  assert.equal(ids.length, calls.length)
  for (const [i, call] of calls.entries()) {
    const box = await Sandbox.connect(ids[i])
    assert.ok(await box.isRunning())
    await assert.rejects(call(box), /went back in time to its state of \d{4}-\d\d-\d\dT/)
    assert.notEqual(await call(box), false)
  }
})
