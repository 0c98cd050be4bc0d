// Keeps a cell open for the timers and I/O that it has started. linger.go says for how long.
'use strict'
const { Server } = require('net')
const children = require('internal/child_process')
const { timerListMap } = require('internal/timers')

const POLL_MS = 5
// Cells may replace these, as fake timers do.
const { setImmediate, setTimeout } = globalThis
const now = performance.now.bind(performance)

// countTimers returns, by their delay, how many timers would keep a script running. They are not told
// apart, since an earlier cell's loop sets a new one at each turn.
function countTimers() {
  const counts = new Map()
  for (const list of Object.values(timerListMap)) {
    let count = 0
    for (let timer = list._idleNext; timer && timer !== list; timer = timer._idleNext) count += timer.hasRef()
    counts.set(list.msecs, count)
  }
  return counts
}

const countImmediates = () => process.getActiveResourcesInfo().filter((kind) => kind === 'Immediate').length

// A server and its clients' connections never end by themselves.
const isServing = (handle) => handle instanceof Server || handle.server instanceof Server

// Node lists no worker among its handles.
const workers = new Set()
process.on('worker', (worker) => workers.add(worker.once('exit', () => workers.delete(worker))))
const handleOf = (worker) => worker[Object.getOwnPropertySymbols(worker).find((key) => key.description === 'kHandle')]

const countRequests = () => process._getActiveRequests().length

const activeHandles = () => [
  ...process._getActiveHandles().filter((handle) => !isServing(handle)),
  ...[...workers].filter((worker) => handleOf(worker)?.hasRef?.() ?? true),
]

// Counting the processes that are started spares the daemon a search after every cell.
let spawns = 0
for (const [owner, name] of [[children.ChildProcess.prototype, 'spawn'], [children, 'spawnSync']]) {
  const plain = owner[name]
  owner[name] = function (...args) {
    spawns++
    return plain.apply(this, args)
  }
}

// Background is the work of one cell: all that was not under way when this was made.
exports.Background = class {
  #timers = countTimers()
  #handles = new Set(activeHandles())
  #requests = countRequests()
  #immediates = countImmediates()
  #spawns = spawns

  // linger waits for that work, and for longer while it calls tools, unless the cell ends first. It
  // passes a cellReport of linger.go to done, once Node has reported the promises that were left rejected.
  linger(cell, seconds, tools, done) {
    const began = now()
    const limit = seconds * 1000
    const check = (wasBusy) => {
      const spent = now() - began
      const busy = (limit > 0 && tools?.busy) || (spent < limit && this.#busy(limit))
      // Node does not show a job in its thread pool, such as zlib's, so one quiet moment is not the end.
      if (cell.ended || !(busy || wasBusy)) return done({ lingered: spent / 1000, spawned: spawns > this.#spawns })
      setTimeout(() => setImmediate(check, busy), POLL_MS).unref()
    }
    setImmediate(check, false)
  }

  #busy(limit) {
    for (const [delay, count] of countTimers()) {
      if (delay < limit && count > (this.#timers.get(delay) ?? 0)) return true
    }
    if (countRequests() > this.#requests || countImmediates() > this.#immediates) return true
    return activeHandles().some((handle) => !this.#handles.has(handle))
  }
}
