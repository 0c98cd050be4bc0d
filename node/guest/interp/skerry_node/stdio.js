// Gives cells a stdout and a stderr that write at once, and tell the daemon where each write ends.
'use strict'
const { fstatSync, writeSync } = require('fs')
const { Writable } = require('stream')

const neverSet = new Int32Array(new SharedArrayBuffer(4))

function writeAll(fd, bytes) {
  for (let written = 0; written < bytes.length; ) {
    try {
      written += writeSync(fd, bytes, written)
    } catch (error) {
      // Node, here or in a child, makes a descriptor that it uses non-blocking.
      if (error.code !== 'EAGAIN') throw error
      Atomics.wait(neverSet, 0, 0, 1)
    }
  }
}

// output.go describes the header.
const HEADER_MARK = '\xf8\xfe\xfd\xfc'
// No longer write to a pipe is atomic.
const PIPE_BUF = 4096
let serial = 0

const field = (number) => (number >>> 0).toString(16).padStart(8, '0')

function writeWithHeader(fd, bytes) {
  const header = Buffer.from(HEADER_MARK + field(++serial) + field(bytes.length), 'latin1')
  if (header.length + bytes.length <= PIPE_BUF) return writeAll(fd, Buffer.concat([header, bytes]))
  writeAll(fd, header)
  writeAll(fd, bytes)
}

// Node's own streams queue what a pipe has no room for, and keep state that a
// cell which is stopped in the middle of a write would leave broken.
class StandardStream extends Writable {
  // The daemon's. A cell may open a file in its place, which must get no headers.
  #pipe

  constructor(fd) {
    super()
    this.fd = fd
    this.#pipe = fstatSync(fd)
  }

  write(chunk, encoding, callback) {
    if (typeof encoding === 'function') [encoding, callback] = [undefined, encoding]
    const bytes = chunk instanceof Uint8Array ? chunk : Buffer.from(chunk, encoding)
    const { dev, ino } = fstatSync(this.fd)
    if (dev === this.#pipe.dev && ino === this.#pipe.ino) writeWithHeader(this.fd, bytes)
    else writeAll(this.fd, bytes)
    if (callback) process.nextTick(callback, null)
    return true
  }

  // The stream stays open for later cells.
  end(...args) {
    const callback = typeof args.at(-1) === 'function' ? args.pop() : null
    if (args[0] != null) this.write(...args)
    process.nextTick(() => {
      this.emit('finish')
      this.emit('close')
      callback?.()
    })
    return this
  }

  destroy() {
    return this
  }
}

exports.writeAll = writeAll

exports.replaceStandardStreams = () => {
  for (const [name, fd] of [['stdout', 1], ['stderr', 2]]) {
    Object.defineProperty(process, name, { value: new StandardStream(fd), configurable: true, enumerable: true })
  }
  // Otherwise console.log queues a callback for each line, which a busy cell never lets run.
  console._ignoreErrors = false
}
