const assert = require('node:assert/strict')
const fs = require('node:fs')
const os = require('node:os')
const path = require('node:path')
const { test } = require('node:test')
const { Sandbox, Template, waitForFile } = require('./local.cjs')

test('a template is built from a private image, with its files and its start command', async (t) => {
  const fileContextPath = fs.mkdtempSync(path.join(os.tmpdir(), 'context-'))
  t.after(() => fs.rmSync(fileContextPath, { recursive: true }))
  fs.mkdirSync(path.join(fileContextPath, 'app'))
  fs.writeFileSync(path.join(fileContextPath, 'app', 'naïve.txt'), 'copied')

  const template = Template({ fileContextPath })
    .fromImage(process.env.SMALL_IMAGE, { username: 'builder', password: process.env.SKERRY_REGISTRY_PASSWORD })
    .copy('app', 'app')
    .runCmd('cat app/*; echo; seq 1500')
    .setStartCmd('sleep 0.3; touch /tmp/up; sleep 1000', waitForFile('/tmp/up'))
  const logs = []
  await Template.build(template, 'from-js', { onBuildLogs: (entry) => logs.push(entry.message) })
  const output = logs.slice(logs.indexOf('copied') + 1).slice(0, 1500)
  assert.deepEqual(output, Array.from({ length: 1500 }, (_, i) => `${i + 1}`))

  const sandbox = await Sandbox.create('from-js')
  t.after(() => sandbox.kill())
  assert.equal(await sandbox.files.read('app/naïve.txt'), 'copied')
  assert.equal(await sandbox.files.exists('/tmp/up'), true)
})
