const assert = require('node:assert/strict')
const { test } = require('node:test')
const { Sandbox } = require('./local.cjs')

test('languages and charts', async (t) => {
  const sandbox = await Sandbox.create()
  t.after(() => sandbox.kill())

  await sandbox.files.write([
    { path: 'lib/package.json', data: '{"name": "greeting", "version": "1.0.0", "type": "module"}' },
    { path: 'lib/index.js', data: 'export const greet = (name) => `hé ${name}`' },
  ])
  const install = await sandbox.runCode('npm install --global --offline --no-audit ./lib', { language: 'bash' })
  assert.equal(install.error, undefined)
  assert.equal((await sandbox.runCode('(exit 3)', { language: 'bash' })).error.value, '3')

  const context = await sandbox.createCodeContext({ language: 'ts', cwd: '/tmp' })
  assert.equal(context.language, 'typescript')
  await sandbox.runCode("import { greet } from 'greeting'\nenum Name { Ada }", { context })
  const cell = await sandbox.runCode('console.log(process.cwd()); greet(Name[0] as string)', { context })
  assert.deepEqual([cell.text, cell.logs.stdout, cell.executionCount], ['hé Ada', ['/tmp\n'], 2])
  await sandbox.restartCodeContext(context)
  assert.equal((await sandbox.runCode('Name', { context })).error.name, 'ReferenceError')

  const { results } = await sandbox.runCode("import pandas\nf = pandas.DataFrame({'y': [4]}, ['a']); f.plot.bar(title='T'); f")
  assert.deepEqual(results[0].data, { y: [4] })
  const { type, title, elements } = results[1].chart
  assert.deepEqual([type, title, elements], ['bar', 'T', [{ label: 'a', group: 'y', value: 4 }]])
})
