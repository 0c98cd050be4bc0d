// The official SDK over TLS, given only a domain and a key.
const assert = require('node:assert/strict')
const { randomBytes } = require('node:crypto')
const { test } = require('node:test')

// Without this, the SDK would call public hosts.
assert.match(process.env.E2B_DOMAIN ?? '', /^skerry\.test:\d+$/)
assert.ok(!Object.keys(process.env).some((name) => /^E2B_.*_URL$/.test(name)))
const { Sandbox, AuthenticationError } = require('@e2b/code-interpreter')

test('streams, files and ports', async (t) => {
  const sandbox = await Sandbox.create()
  t.after(() => sandbox.kill())
  assert.equal((await sandbox.runCode('6 * 7')).text, '42')
  const outputs = await Promise.all([1, 2, 3, 4].map((n) => sandbox.commands.run(`seq ${n}0000`)))
  assert.deepEqual(outputs.map(({ stdout }) => stdout.slice(-6)), ['10000\n', '20000\n', '30000\n', '40000\n'])

  let screen = ''
  const terminal = await sandbox.pty.create({ cols: 100, rows: 30, onData: (data) => (screen += Buffer.from(data)) })
  await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
  await terminal.wait()
  assert.match(screen, /30 100/)

  const data = randomBytes(5 << 20)
  await sandbox.files.write('large', new Blob([data]))
  assert.ok(data.equals(await sandbox.files.read('large', { format: 'bytes' })))
  await assert.rejects(sandbox.files.write('large', new Blob([Buffer.alloc(40 << 20)]), { user: 'nobody-at-all' }), AuthenticationError)

  const form = new FormData()
  form.append('file', new Blob(['signed']), 'page')
  assert.equal((await fetch(await sandbox.uploadUrl('page'), { method: 'POST', body: form })).status, 200)
  await sandbox.commands.run('python3 -m http.server 8000 &>/dev/null & until curl -s localhost:8000; do sleep 0.1; done')
  assert.match(sandbox.getHost(8000), /\.boxes\.test:\d+$/)
  assert.equal(await (await fetch(`https://${sandbox.getHost(8000)}/page`)).text(), 'signed')
})
