const assert = require('node:assert/strict')
const { test } = require('node:test')
const { Sandbox } = require('./local.cjs')

test('copies of an isolate have randomness of their own', async (t) => {
  const parent = await Sandbox.create('isolate-js')
  t.after(() => parent.kill())
  await parent.runCode('Math.random()')
  const { snapshotId } = await parent.createSnapshot()
  const drawn = new Set()
  for (const sandbox of [parent, await Sandbox.create(snapshotId), await Sandbox.create(snapshotId)]) {
    t.after(() => sandbox.kill())
    drawn.add((await sandbox.runCode('Math.random()')).text).add((await sandbox.runCode('crypto.randomUUID()')).text)
  }
  assert.equal(drawn.size, 6)
})

for (const template of ['isolate-js', 'isolate-python']) {
  test(`${template} keeps its state in a snapshot, and names the template for commands`, async (t) => {
    const create = async (from) => {
      const sandbox = await Sandbox.create(from)
      t.after(() => sandbox.kill())
      return sandbox
    }
    const parent = await create(template)
    assert.equal((await parent.runCode('x = 21')).error, undefined)
    await parent.files.write('note', 'kept')
    const clone = await create((await parent.createSnapshot()).snapshotId)
    assert.equal((await clone.runCode('x * 2')).text, '42')
    assert.equal(await clone.files.read('note'), 'kept')
    await assert.rejects(clone.commands.run('true'), /use the template code-interpreter-v1/)
    await assert.rejects(clone.pty.create({ cols: 80, rows: 24, onData() {} }), /use the template code-interpreter-v1/)
  })
}
