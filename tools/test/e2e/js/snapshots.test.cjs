const assert = require('node:assert/strict')
const { test } = require('node:test')
const { Sandbox } = require('./local.cjs')

// The waits allow for a microVM under emulation.
const slow = { timeoutMs: 600_000, requestTimeoutMs: 600_000 }

test('a variable outlasts a snapshot, and two clones diverge', async (t) => {
  const create = async (template, options) => {
    const sandbox = await Sandbox.create(template, { ...slow, ...options })
    t.after(() => sandbox.kill())
    return sandbox
  }
  const value = async (sandbox, code) => (await sandbox.runCode(code, slow)).text

  const parent = await create('code-interpreter-v1', { envs: { A: 'parent', B: 'parent' } })
  await value(parent, 'import os, random, numpy, pandas; frame = pandas.DataFrame({"y": [1, 4, 9]})')
  await parent.files.write('file', 'before')
  const { snapshotId } = await parent.createSnapshot(slow)
  assert.equal(await value(parent, 'frame.y *= 0; int(frame.y.sum())'), '0')
  await parent.kill()

  const a = await create(snapshotId, { envs: { B: 'a' } })
  const b = await create(snapshotId)
  await a.files.write('file', 'a')
  assert.equal(await value(a, 'frame.y += 1; int(frame.y.sum())'), '17')
  assert.equal(await value(b, 'int(frame.y.sum())'), '14')
  assert.deepEqual([await a.files.read('file'), await b.files.read('file')], ['a', 'before'])
  assert.equal((await a.commands.run('echo $A $B $E2B_SANDBOX_ID', slow)).stdout, `parent a ${a.sandboxId}\n`)
  assert.equal(await value(b, 'os.environ["E2B_SANDBOX_ID"]'), b.sandboxId)
  for (const code of ['random.random()', 'numpy.random.rand()', 'os.urandom(8).hex()']) {
    assert.notEqual(await value(a, code), await value(b, code))
  }

  assert.deepEqual((await Sandbox.listSnapshots().nextItems()).map((s) => s.snapshotId), [snapshotId])
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true)
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), false)
  assert.equal(await value(b, 'len(frame)'), '3')
})

test('a fork, and a pause of each kind', async (t) => {
  const parent = await Sandbox.create('base', slow)
  t.after(() => parent.kill())
  const sh = async (sandbox, script) => (await sandbox.commands.run(script, slow)).stdout.trim()
  await sh(parent, 'echo memory >/dev/shm/file; echo disk >file')

  const children = await parent.fork({ count: 2, ...slow })
  for (const child of children) {
    t.after(() => child.kill())
    assert.equal(await sh(child, 'echo $(cat /dev/shm/file file) $E2B_SANDBOX_ID'), `memory disk ${child.sandboxId}`)
  }

  const job = await parent.commands.run('until [ -e go ]; do sleep 0.2; done; echo after', { background: true, timeoutMs: 0 })
  const cut = assert.rejects(job.wait(), /being paused/)
  assert.equal(await parent.pause(slow), true)
  await cut
  assert.equal(await parent.pause(slow), false)
  assert.equal(await parent.isRunning(), false)
  assert.equal((await parent.getInfo()).state, 'paused')
  await parent.connect(slow)
  await sh(parent, 'touch go')
  assert.equal((await (await parent.commands.connect(job.pid, slow)).wait()).stdout, 'after\n')

  await parent.pause({ keepMemory: false, ...slow })
  await parent.connect(slow)
  assert.equal(await sh(parent, 'ls /dev/shm; cat file'), 'disk')
})
