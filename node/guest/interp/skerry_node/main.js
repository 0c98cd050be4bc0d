// The JavaScript side of a context: its start-up and request loop. channel.go
// and node.go, in the folder above, describe the protocol.
'use strict'
const { builtinModules } = require('module')
const { Socket } = require('net')
const { inspect, types } = require('util')
const { Background } = require('./background.js')
const { Cell } = require('./cell.js')
const { errorLine, formatError, resultLine } = require('./lines.js')
const { forgetHalfLoaded } = require('./modules.js')
const randomness = require('./randomness.js')
const { Scope } = require('./scope.js')
const { replaceStandardStreams, writeAll } = require('./stdio.js')
const { Tools } = require('./tools.js')
const { Watchdog } = require('./watchdog.js')

const CHANNEL_FD = 3
const WATCHDOG_FD = 5

// Cells may replace this.
const exit = process.reallyExit

const send = (text) => writeAll(CHANNEL_FD, Buffer.from(text))

class Kernel {
  #extension
  #scope = new Scope()
  #watchdog = new Watchdog(WATCHDOG_FD, () => this.#interrupt())
  #running = null // { cell, restoreEnv, endTools }
  #unseeded = null // why the last reseed failed

  constructor(extension) {
    this.#extension = extension
  }

  serve() {
    let parts = []
    const socket = new Socket({ fd: CHANNEL_FD, writable: false })
    socket.on('close', () => exit(1))
    // Nothing follows a request until it has been answered.
    socket.on('data', (chunk) => {
      parts.push(chunk)
      if (chunk.at(-1) !== 0x0a) return
      const request = JSON.parse(Buffer.concat(parts).toString())
      parts = []
      // The watchdog must not stop a cell with the socket's own code beneath it.
      Promise.resolve().then(() => this.#answer(request))
    })
    send(`done ${process.pid}\n`)
  }

  async #answer({ set_env: env, reseed, cell: given }) {
    Object.assign(process.env, env)
    if (reseed || this.#unseeded) this.#reseed()
    if (!given) return send('done\n')
    if (this.#unseeded) {
      process.stderr.write(`Warning: crypto may draw the same numbers as another copy of this sandbox; restart the context (${this.#unseeded})\n`)
    }

    const cell = new Cell(given.count, this.#extension, given.code)
    const tools = given.tools && new Tools(given.tools)
    this.#running = { cell, restoreEnv: overrideEnv(given.env ?? {}), endTools: tools?.lendTo(this.#scope) }
    const background = new Background()
    let line
    try {
      const run = cell.compile(this.#scope)
      if (!this.#watchdog.begin(cell.count)) return this.#interrupt()
      let [value] = await run()
      if (types.isPromise(value) && cell.awaitsValue) value = await value
      if (value !== undefined && !cell.ended) line = resultLine(typeof value === 'string' ? value : inspect(value, { depth: 4 }))
    } catch (error) {
      line = errorLine(error)
    }
    background.linger(cell, given.linger, tools, (report) => this.#finish(cell, line, report))
  }

  #reseed() {
    try {
      randomness.reseed()
      this.#unseeded = null
    } catch (error) {
      this.#unseeded = error
    }
  }

  #interrupt() {
    const cell = this.#running?.cell
    if (!cell || !this.#watchdog.wants(cell.count)) return
    const error = { name: 'Interrupted', message: 'the cell was interrupted' }
    if (this.#finish(cell, errorLine(error))) forgetHalfLoaded()
  }

  #finish(cell, line, report = {}) {
    // If the watchdog is about to strike, it calls #interrupt once it has.
    if (cell.ended || !this.#watchdog.end(cell.count)) return false
    cell.end(this.#scope)
    this.#running.restoreEnv()
    this.#running.endTools?.()
    this.#running = null
    send(`${line ? `line ${line}\n` : ''}done ${JSON.stringify(report)}\n`)
    return true
  }
}

function overrideEnv(overrides) {
  const before = Object.keys(overrides).map((name) => [name, Object.hasOwn(process.env, name) ? process.env[name] : null])
  Object.assign(process.env, overrides)
  return () => {
    for (const [name, value] of before) {
      if (value === null) delete process.env[name]
      else process.env[name] = value
    }
  }
}

// hideBootstrap undoes what `node -e` and our flags did, so that cells, and the
// processes that they fork, see what a script would.
function hideBootstrap() {
  for (const name of [...builtinModules, 'require', 'exports', '__dirname', '__filename']) {
    if (!['console', 'crypto', 'process'].includes(name)) delete globalThis[name]
  }
  process.execArgv = []
  process.argv.length = 1
  delete process._eval
}

exports.main = (extension) => {
  hideBootstrap()
  replaceStandardStreams()
  randomness.install()
  if (extension === 'ts') require('./typescript.js').load()
  // A script would end here. This error may be from the job of an earlier cell.
  const report = (error) => process.stderr.write(`Uncaught ${formatError(error)}`)
  process.on('uncaughtException', report).on('unhandledRejection', report)
  new Kernel(extension).serve()
}
