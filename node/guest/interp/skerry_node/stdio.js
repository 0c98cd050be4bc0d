// Gives cells a stdout and a stderr that write at once.
'use strict'
const { writeSync } = require('fs')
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

// Node's own streams queue what a pipe has no room for, and keep state that a
// cell which is stopped in the middle of a write would leave broken.
class StandardStream extends Writable {
  constructor(fd) {
    super()
    this.fd = fd
  }

  write(chunk, encoding, callback) {
    if (typeof encoding === 'function') [encoding, callback] = [undefined, encoding]
    writeAll(this.fd, chunk instanceof Uint8Array ? chunk : Buffer.from(chunk, encoding))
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
