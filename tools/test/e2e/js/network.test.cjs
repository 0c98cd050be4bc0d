// Runs where api.test and other.test are the test's own servers.
const assert = require('node:assert/strict')
const { test } = require('node:test')
const { Sandbox, Secret } = require('./local.cjs')

const slow = { requestTimeoutMs: 600_000 } // for a microVM under emulation

test('a policy, a secret and an identity', async (t) => {
  const jose = await import(require.resolve('jose'))
  const secret = await Secret.create('Service-Key', 'first', { metadata: { team: 'a' } })
  t.after(() => Secret.destroy(secret.secretId))
  assert.deepEqual([secret.name, secret.version, secret.metadata], ['service-key', 1, { team: 'a' }])
  const updated = await Secret.update('service-key', 'second')
  assert.deepEqual([updated.version, updated.metadata], [2, { team: 'a' }])
  assert.deepEqual((await Secret.list().nextItems()).map((s) => s.name), ['service-key'])
  await assert.rejects(Secret.create('service-key', 'again'), /exists already/)

  const sandbox = await Sandbox.create('base', {
    ...slow,
    timeoutMs: 3_600_000,
    iam: { tokens: { cloud: Secret.iamToken({ audience: 'sts.test', tokenType: 'JWT-SVID' }) } },
    network: {
      allowOut: ({ rules }) => [...rules.keys()],
      denyOut: ({ allTraffic }) => [allTraffic],
      rules: {
        'api.test': [{ transform: ({ iam }) => ({ headers: { Authorization: iam.tokens.cloud, 'X-Key': Secret.fill(secret.name) } }) }],
      },
    },
  })
  t.after(() => sandbox.kill())
  const curl = (box, url) => box.commands.run(`curl -sSf ${url}`, { timeoutMs: 0 })
  await assert.rejects(curl(sandbox, 'https://other.test'))
  assert.deepEqual((await sandbox.getInfo()).network.allowOut, ['api.test'])

  // This server shows what it was sent, as no server that is trusted with a secret should.
  const headersOf = async (box) => JSON.parse((await curl(box, 'https://api.test/headers')).stdout)
  const headers = await headersOf(sandbox)
  assert.equal(headers['X-Key'][0], 'second')
  const issuer = process.env.E2B_API_URL
  const discovered = await (await fetch(`${issuer}/.well-known/openid-configuration`)).json()
  assert.equal(discovered.issuer, issuer)
  const keys = jose.createRemoteJWKSet(new URL(discovered.jwks_uri), { timeoutDuration: 600_000 })
  const verify = async (token, audience) => (await jose.jwtVerify(token, keys, { issuer, audience, maxTokenAge: '15m' })).payload
  const claims = await verify(headers.Authorization[0], 'sts.test')
  assert.equal(claims.sub, `spiffe://127.0.0.1/tenant/default/sandbox/${sandbox.sandboxId}`)
  assert.ok(claims.exp - claims.iat <= 900)
  await assert.rejects(verify(headers.Authorization[0], 'another.test'), /aud/)

  const [child] = await sandbox.fork({ ...slow, timeoutMs: 3_600_000 })
  t.after(() => child.kill())
  assert.equal((await verify((await headersOf(child)).Authorization[0], 'sts.test')).sandbox_id, child.sandboxId)

  await sandbox.updateNetwork({})
  assert.match((await curl(sandbox, 'https://other.test')).stdout, /other.test at/)
  assert.equal((await headersOf(sandbox)).Authorization, undefined)
})

test('signed URLs', async (t) => {
  const sandbox = await Sandbox.create('base', { ...slow, timeoutMs: 3_600_000 })
  t.after(() => sandbox.kill())
  const body = new FormData()
  body.append('file', new Blob(['signed']), '/home/user/elsewhere')
  const upload = await sandbox.uploadUrl('a b+é.txt', { useSignatureExpiration: 3600 })
  assert.equal((await fetch(upload, { method: 'POST', body })).status, 200)
  assert.equal(await sandbox.files.exists('elsewhere'), false)

  const download = await sandbox.downloadUrl('a b+é.txt')
  assert.equal(await (await fetch(download)).text(), 'signed')
  const status = async (url, init) => (await fetch(url, init)).status
  assert.equal(await status(download, { headers: { 'E2b-Sandbox-Id': sandbox.sandboxId } }), 200)
  assert.equal(await status(download, { method: 'POST', body }), 401)
  assert.equal(await status(upload), 401)
  assert.equal(await status(download + '&username=root'), 401)
  assert.equal(await status(download.replace('a+b', 'other')), 401)
  assert.equal(await status(upload.replace(/expiration=/, 'expiration=1'), { method: 'POST', body }), 401)
  const expired = await fetch(await sandbox.downloadUrl('a b+é.txt', { useSignatureExpiration: -10 }))
  assert.deepEqual(await expired.json(), { code: 401, message: 'signature is already expired' })
})
