// Gives a cell functions that run in its client. The Go package toolsocket describes the protocol.
'use strict'
const { connect } = require('net')
const { types } = require('util')

// ToolError has the tool's name, and as `code` and `detail` the name and message of the error.
class ToolError extends Error {
  constructor(tool, code, detail) {
    super(`${tool}: ${code}: ${detail}`)
    Object.defineProperties(this, { tool: { value: tool }, code: { value: code }, detail: { value: detail } })
  }
}
ToolError.prototype.name = 'ToolError'

// onlyJSON refuses what JSON.stringify would drop or change without a word.
function onlyJSON(key, value) {
  const kind = typeof value
  if (kind === 'number' && !Number.isFinite(value)) throw new TypeError(`it has the number ${value}`)
  if (kind === 'function' || kind === 'symbol' || kind === 'bigint') throw new TypeError(`it has a ${kind}`)
  const tag = Object.prototype.toString.call(value).slice('[object '.length, -1)
  if (kind === 'object' && value !== null && tag !== 'Object' && tag !== 'Array' && !types.isBoxedPrimitive(value)) {
    throw new TypeError(`it has a value of type ${tag}`)
  }
  return value
}

exports.Tools = class {
  #offer
  #running = 0
  #queue = [] // of calls that wait for a slot
  #ended = false

  constructor(offer) {
    this.#offer = offer
  }

  // busy reports whether a call is waiting.
  get busy() {
    return this.#running > 0
  }

  // lendTo defines the tools, and returns a function that ends them.
  lendTo(scope) {
    globalThis.ToolError ??= ToolError
    const takeBack = this.#offer.tools.map(({ name, description }) => {
      const call = { [name]: (...positional) => this.#call(name, positional) }[name]
      return scope.lend(name, Object.assign(call, { description }))
    })
    return () => {
      this.#ended = true
      for (const undo of takeBack) undo()
    }
  }

  async #call(name, positional) {
    if (this.#ended) {
      const advice = 'Give it to this cell too, and call it by its name'
      throw new ToolError(name, 'CellEnded', `this tool was given to an earlier cell, and has not run. ${advice}`)
    }
    const request = this.#encode(name, positional)
    if (this.#running < this.#offer.concurrency) this.#running++
    else await new Promise((resolve) => this.#queue.push(resolve))
    const reply = await this.#exchange(request)
    const next = this.#queue.shift()
    if (next) next()
    else this.#running--

    if (!reply) throw new ToolError(name, 'CellEnded', 'its cell has ended or was interrupted, so the tool has not run')
    const { result = null, error } = JSON.parse(reply)
    if (error) throw new ToolError(name, error.name, error.message)
    return result
  }

  #encode(name, positional) {
    while (positional.length > 0 && positional.at(-1) === undefined) positional.pop()
    const limit = this.#offer.max_bytes
    let request
    try {
      request = Buffer.from(`${JSON.stringify({ name, positional }, onlyJSON)}\n`)
    } catch (error) {
      throw new ToolError(name, 'TypeError', `an argument is not JSON: ${error?.message}`)
    }
    if (request.length > limit) {
      throw new ToolError(name, 'TooLarge', `its arguments are over ${limit >> 20} MiB as JSON; pass a file's path`)
    }
    return request
  }

  // #exchange gives an empty reply if the daemon has not taken the call.
  #exchange(request) {
    return new Promise((resolve) => {
      const parts = []
      const settle = () => resolve(Buffer.concat(parts).toString())
      const daemon = connect(this.#offer.socket)
      daemon.on('data', (part) => parts.push(part)).on('error', settle)
      daemon.on('end', () => {
        daemon.destroy()
        settle()
      })
      daemon.write(request)
    })
  }
}
