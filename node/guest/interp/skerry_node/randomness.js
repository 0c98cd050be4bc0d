// Gives each clone of a snapshot random generators of its own.
'use strict'
const fs = require('fs')
const { libraryThatCalls } = require('./elf.js')

// V8's generator cannot be seeded again, so Math.random is ours: xoshiro128**.
const state = new Int32Array(4)
const rotate = (x, bits) => (x << bits) | (x >>> (32 - bits))

function next() {
  const result = Math.imul(rotate(Math.imul(state[1], 5), 7), 9)
  const shifted = state[1] << 9
  state[2] ^= state[0]
  state[3] ^= state[1]
  state[1] ^= state[2]
  state[0] ^= state[3]
  state[2] ^= shifted
  state[3] = rotate(state[3], 11)
  return result
}

function seedMath() {
  const fd = fs.openSync('/dev/urandom')
  fs.readSync(fd, state)
  fs.closeSync(fd)
}

// Keys, TLS and all of `crypto` draw on OpenSSL's generator. RAND_poll seeds it
// from the kernel, but Node has no binding for that.
function seedOpenSSL() {
  const file = `/dev/shm/reseed-${process.pid}-${next() >>> 0}.so`
  fs.writeFileSync(file, libraryThatCalls('RAND_poll'), { flag: 'wx' })
  try {
    process.dlopen({ exports: {} }, file)
  } catch (error) {
    if (!error.message.includes('did not self-register')) throw error // said once it has run
  } finally {
    fs.unlinkSync(file)
  }
  // These two draw ahead.
  const crypto = require('crypto')
  for (let i = 0; i < 128; i++) crypto.randomUUID()
  for (let i = 0; i < 1024; i++) crypto.randomInt(2)
}

exports.install = () => {
  seedMath()
  Math.random = function random() {
    return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53
  }
}

exports.reseed = () => {
  seedMath()
  seedOpenSSL()
}
