const assert = require('node:assert/strict')
const { randomBytes } = require('node:crypto')
const { test } = require('node:test')
const e2b = require('e2b')
const { Sandbox } = require('./local.cjs')

async function create(t) {
  const sandbox = await Sandbox.create()
  t.after(() => sandbox.kill())
  return sandbox
}

test('lifecycle', async () => {
  const metadata = { test: 'js', 'a b&c': '50% = é' }
  const sandbox = await e2b.Sandbox.create({ metadata, envs: { A: 'b' }, headers: { 'Skerry-Location': '48.86,2.35' } })
  assert.match(sandbox.sandboxId, /^fra/)
  assert.deepEqual((await sandbox.getInfo()).metadata, metadata)
  const found = await e2b.Sandbox.list({ query: { metadata } }).nextItems()
  assert.deepEqual(found.map((item) => item.sandboxId), [sandbox.sandboxId])

  const again = await e2b.Sandbox.connect(sandbox.sandboxId)
  assert.equal((await again.commands.run('echo $A')).stdout, 'b\n')
  await sandbox.setTimeout(900_000)
  const info = await sandbox.getInfo()
  assert.ok(info.endAt - info.startedAt >= 900_000)

  await sandbox.kill()
  assert.equal(await sandbox.isRunning(), false)
  await assert.rejects(e2b.Sandbox.connect(sandbox.sandboxId), e2b.SandboxNotFoundError)
  await assert.rejects(e2b.Sandbox.create({ apiKey: 'e2b_' + '0'.repeat(40) }), e2b.AuthenticationError)
})

test('commands and terminals', async (t) => {
  const sandbox = await create(t)
  await assert.rejects(sandbox.commands.run('echo oh >&2; exit 7'), { exitCode: 7, stderr: 'oh\n' })
  await assert.rejects(sandbox.commands.run(`kill -SEGV $$ #${'x'.repeat(1 << 20)}`), { exitCode: 139 })
  await assert.rejects(sandbox.commands.run('sleep 600', { timeoutMs: 300 }), e2b.TimeoutError)
  const lines = await sandbox.commands.run('seq 200000')
  assert.equal(lines.stdout, Array.from({ length: 200000 }, (_, i) => `${i + 1}\n`).join(''))

  let screen = ''
  const terminal = await sandbox.pty.create({ cols: 100, rows: 30, onData: (data) => (screen += Buffer.from(data)) })
  await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
  await terminal.wait()
  assert.match(screen, /30 100/)
})

test('files', async (t) => {
  const sandbox = await create(t)
  const data = randomBytes(5 << 20)
  await sandbox.files.write('dir/a b&é', new Blob([data]))
  assert.ok(data.equals(await sandbox.files.read('dir/a b&é', { format: 'bytes' })))
  await sandbox.files.write([{ path: 'dir/x', data: 'x' }, { path: 'dir/y', data: '' }])
  assert.deepEqual((await sandbox.files.list('dir')).map((f) => f.name), ['a b&é', 'x', 'y'])
  await assert.rejects(sandbox.files.read('missing'), e2b.FileNotFoundError)

  let seen
  const event = new Promise((resolve) => (seen = resolve))
  const watch = await sandbox.files.watchDir('dir', seen)
  await sandbox.commands.run('touch dir/new')
  assert.equal((await event).name, 'new')
  await watch.stop()
})

test('lists, git, metrics and logs', async (t) => {
  const metadata = { test: 'js pages' }
  const made = []
  for (let i = 0; i < 3; i++) {
    made.push(await e2b.Sandbox.create({ metadata }))
    t.after(() => made[i].kill())
  }
  const ids = made.map((sandbox) => sandbox.sandboxId)
  async function pages(query, opts) {
    const found = []
    for (const list = e2b.Sandbox.list({ query: { metadata, ...query }, ...opts }); list.hasNext && found.length < 9; ) {
      found.push((await list.nextItems()).map((item) => item.sandboxId))
    }
    return found
  }
  await made[1].pause()
  assert.deepEqual(await pages({}, { limit: 2, order: 'asc' }), [ids.slice(0, 2), [ids[2]]])
  assert.deepEqual(await pages({ state: ['running'], template: 'base' }), [[ids[2], ids[0]]])

  const { git, files } = made[0]
  await git.init('repo', { initialBranch: 'main' })
  await files.write('repo/a', 'b')
  await git.add('repo')
  await git.commit('repo', 'first', { authorName: 'A', authorEmail: 'a@example.test' })
  await git.clone('/home/user/repo', { path: 'copy' })
  assert.equal((await git.branches('copy')).currentBranch, 'main')
  assert.equal(await files.read('copy/a'), 'b')

  const [metric] = await made[0].getMetrics()
  assert.deepEqual([metric.cpuCount, metric.memTotal, metric.memUsed > 0], [2, 2 ** 31, true])
  assert.deepEqual(await made[0].getMetrics({ start: new Date(Date.now() + 3600_000) }), [])
  const { api } = new e2b.ApiClient(new e2b.ConnectionConfig())
  const { data } = await api.GET('/v2/sandboxes/{sandboxID}/logs', { params: { path: { sandboxID: ids[1] }, query: { direction: 'backward' } } })
  assert.match(data.logs[0].message, /paused/)
})

test('code', async (t) => {
  const sandbox = await create(t)
  await sandbox.runCode('import pandas as pd; frame = pd.DataFrame({"y": [1, 4, 9]})')
  assert.match((await sandbox.runCode('frame.plot();')).results[0].png, /^iVBORw0KGgo/)
  assert.deepEqual((await sandbox.runCode('print("✓🌊" * 50000)')).logs.stdout, ['✓🌊'.repeat(50000) + '\n'])
  assert.equal((await sandbox.runCode('1 / 0')).error.name, 'ZeroDivisionError')
  await assert.rejects(sandbox.runCode('import time; time.sleep(600)', { timeoutMs: 300 }), e2b.TimeoutError)
  assert.equal((await sandbox.runCode('len(frame)')).text, '3')

  const context = await sandbox.createCodeContext()
  assert.equal((await sandbox.runCode('frame', { context })).error.name, 'NameError')
  await sandbox.restartCodeContext(context)
  await sandbox.removeCodeContext(context)
  assert.ok((await sandbox.listCodeContexts()).every(({ id }) => id !== context.id))
})
