// Calls Skerry with a client of Piston's from npm, whose default is a public host. It has no option for a key.
import assert from 'node:assert/strict'

const { piston } = await import(`${process.argv[2]}/node_modules/piston-client/index.js`)
const server = new URL(process.env.E2B_API_URL)
assert.equal(server.hostname, '127.0.0.1', 'E2B_API_URL must point at a local Skerry')
server.username = process.env.E2B_API_KEY

const result = await piston({ server }).execute('python', 'import sys; print(*sys.argv[1:])', { runTimeout: 60_000 })
assert.ok(result.run, JSON.stringify(result))
console.log(result.run.code, result.run.output)
