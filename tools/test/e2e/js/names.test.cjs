// Unlike the Python SDK, this one goes on calling a sandbox by the name that it has connected with.
const assert = require('node:assert/strict')
const { test } = require('node:test')
const { Sandbox } = require('./local.cjs')

test('a name stands for the ID', async () => {
  const name = 'From_js-1'
  const made = await Sandbox.create({ metadata: { 'skerry.name': name } })
  await made.pause()

  const box = await Sandbox.connect(name)
  assert.equal((await box.getInfo()).sandboxId, made.sandboxId)
  assert.ok(await box.isRunning())
  await box.files.write('note', 'kept')
  assert.equal((await box.commands.run('cat note')).stdout, 'kept')
  const context = await box.createCodeContext()
  assert.equal((await box.runCode('6 * 7', { context })).text, '42')
  assert.equal(await (await fetch(await box.downloadUrl('note'))).text(), 'kept')

  assert.ok(await box.kill())
  assert.equal(await box.isRunning(), false)
  assert.equal(await Sandbox.kill(name), false)
})
