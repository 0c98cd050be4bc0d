const assert = require('node:assert/strict')
const { test } = require('node:test')
const { Sandbox, Volume, VolumePathNotFoundError } = require('./local.cjs')

assert.match(process.env.E2B_VOLUME_API_URL ?? '', /^http:\/\/127\.0\.0\.1:/)

test('a volume is shared by the content API and a sandbox', async (t) => {
  const volume = await Volume.create('javascript')
  t.after(() => Volume.destroy(volume.volumeId))
  await volume.writeFile('/in', new Blob(['streamed']).stream())
  await assert.rejects(volume.readFile('/out'), VolumePathNotFoundError)

  const sandbox = await Sandbox.create('base', { volumeMounts: { '/data': volume } })
  t.after(() => sandbox.kill())
  await sandbox.commands.run('cd /data && tr a-z A-Z <in >out && ln -s out link')
  assert.equal(await volume.readFile('/link'), 'STREAMED')
  const entries = (await volume.list('/')).map((e) => [e.name, e.type, e.target])
  assert.deepEqual(entries, [['in', 'file', undefined], ['link', 'symlink', 'out'], ['out', 'file', undefined]])
})
