// Interrupts cells, from a thread that listens while they are busy.
'use strict'
const { Worker } = require('worker_threads')

// Places in the memory that the threads share. Each holds a cell's count.
const WANTED = 0 // the last that the daemon asked to interrupt
const RUNNING = 1 // or 0, or STRIKING
const ENDED = 2
const STRIKING = -1

// A cell that is waiting ends as soon as the main thread hears of its interrupt.
// One that has not after this long is taken to be busy.
const PATIENCE_MS = 100

exports.Watchdog = class {
  #cells = new Int32Array(new SharedArrayBuffer(12))

  // onInterrupt is called until the wanted cell has ended, and maybe after.
  constructor(fd, onInterrupt) {
    const workerData = { fd, cells: this.#cells, WANTED, RUNNING, ENDED, STRIKING, PATIENCE_MS }
    new Worker(`(${watch})()`, { eval: true, workerData, env: {}, execArgv: [] }).on('message', onInterrupt)
  }

  wants(count) {
    return Atomics.load(this.#cells, WANTED) === count
  }

  // begin lets the watchdog stop whatever code runs. It returns false if the
  // cell has been interrupted already.
  begin(count) {
    if (this.wants(count)) return false
    Atomics.store(this.#cells, RUNNING, count)
    return true
  }

  // end returns false if it is too late to keep the watchdog from striking.
  end(count) {
    if (Atomics.compareExchange(this.#cells, RUNNING, count, 0) === STRIKING) return false
    Atomics.store(this.#cells, ENDED, count)
    return true
  }
}

// watch is the thread's whole source.
function watch() {
  const { parentPort, workerData } = require('worker_threads')
  const { fd, cells, WANTED, RUNNING, ENDED, STRIKING, PATIENCE_MS } = workerData
  let timer

  // Unlike vm's breakOnSigint, this also reaches code that runs after an await.
  function strike() {
    const session = new (require('inspector').Session)()
    session.connectToMainThread()
    session.post('Runtime.terminateExecution', () => {
      session.disconnect()
      Atomics.store(cells, RUNNING, 0)
      parentPort.postMessage(null)
    })
  }

  function insist() {
    const wanted = Atomics.load(cells, WANTED)
    if (Atomics.load(cells, ENDED) >= wanted) return clearInterval(timer)
    if (process.features.inspector && Atomics.compareExchange(cells, RUNNING, wanted, STRIKING) === wanted) strike()
    parentPort.postMessage(null) // a strike ends only once it has met some code
  }

  const input = new (require('net').Socket)({ fd, writable: false })
  require('readline').createInterface({ input }).on('line', (count) => {
    Atomics.store(cells, WANTED, Number(count))
    parentPort.postMessage(null)
    clearInterval(timer)
    timer = setInterval(insist, PATIENCE_MS)
  })
}
