const assert = require('node:assert/strict')
const { test } = require('node:test')
const { Sandbox } = require('@e2b/desktop')

// Without these, the SDK would call public hosts.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) assert.match(process.env[name], /^http:\/\/127\.0\.0\.1:/)

test('the desktop has a screen, a mouse and a stream', async (t) => {
  const desktop = await Sandbox.create({ allowInternetAccess: false })
  t.after(() => desktop.kill())
  assert.deepEqual(await desktop.getScreenSize(), { width: 1024, height: 768 })
  assert.equal(Buffer.from(await desktop.screenshot()).toString('latin1', 1, 4), 'PNG')
  await desktop.moveMouse(100, 200)
  assert.deepEqual(await desktop.getCursorPosition(), { x: 100, y: 200 })
  await desktop.stream.start({ requireAuth: true })
  assert.match((await desktop.commands.run('curl -sf localhost:6080/vnc.html')).stdout, /noVNC/)
  await desktop.stream.stop()
})
