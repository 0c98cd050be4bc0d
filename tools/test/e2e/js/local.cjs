// The official SDK, once it is sure to call a local Skerry: its defaults are public hosts.
const assert = require('node:assert/strict')

for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) {
  assert.match(process.env[name] ?? '', /^http:\/\/127\.0\.0\.1:/, `${name} must point at a local Skerry`)
}
module.exports = require('@e2b/code-interpreter')
