// Uses E2B's SDK with only the API's URL and key, and prints where each call went and how.
const assert = require('node:assert/strict')
const { Sandbox, Volume } = require('e2b')

assert.ok(process.env.SKERRY_TEST_ISOLATED, 'run this only where nothing can leave')
const variables = Object.keys(process.env).filter((name) => name.startsWith('E2B_'))
assert.deepEqual(variables.sort(), ['E2B_API_KEY', 'E2B_API_URL'])

/** @type {(what: string, url: string, call: Promise<unknown>) => Promise<void>} */
const report = (what, url, call) =>
  call.then(
    () => console.log(what, url, 'worked'),
    (error) => console.log(what, url, 'failed:', error.message, error.cause?.message),
  )

/** @type {(what: string, box: Sandbox) => Promise<void>} */
const trySandbox = (what, box) => report(what, box.envdApiUrl.replace(box.sandboxId, 'ID'), box.files.write('a', 'b'))

/** @type {(what: string, volume: Volume) => Promise<void>} */
const tryVolume = (what, volume) => report(what, `https://api.${volume.domain}`, volume.writeFile('/a', 'b'))

async function main() {
  const box = await Sandbox.create('base')
  await trySandbox('create', box)
  const [child] = await box.fork()
  await trySandbox('fork', child)
  await child.pause()
  await trySandbox('resume', await Sandbox.connect(child.sandboxId))
  await Promise.all([child.kill(), box.kill()])

  const volume = await Volume.create('by-url-from-js')
  await tryVolume('volume', volume)
  await tryVolume('volume-again', await Volume.connect(volume.volumeId))
  await Volume.destroy(volume.volumeId)
}

main()
