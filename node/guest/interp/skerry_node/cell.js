// Turns a cell's text into a function.
'use strict'
const { runInThisContext } = require('vm')
const { importModule, importMeta } = require('./modules.js')
const { RUNTIME, isObjectLiteral, rewrite } = require('./rewrite.js')

const cells = new Map() // by count; their functions may fail at any later time

exports.Cell = class Cell {
  ended = false
  awaitsValue = false // whether a promise that is its last value should be awaited
  #completed = false
  #name
  #source
  #isTypeScript
  #originalLine = (line) => line

  constructor(count, extension, source) {
    this.count = count
    this.#name = `cell-${count}.${extension}`
    this.#source = source
    this.#isTypeScript = extension === 'ts'
    cells.set(count, this)
  }

  // locate returns the line of a cell's text that a stack frame stands for.
  static locate(count, line, column) {
    const cell = cells.get(count)
    if (!cell) return undefined
    line = cell.#originalLine(line, column)
    return { name: `${cell.#name}:${line}`, text: cell.#source.split('\n')[line - 1] ?? '' }
  }

  // compile returns a function whose promise holds the last value, in an array.
  compile(scope) {
    const { directive, hoisted, body, declared, assigned, awaitsValue } = this.#translate()
    this.awaitsValue = awaitsValue
    const shadows = scope.declare(declared)
    scope.expectAssignments(assigned)
    const names = [...shadows.keys()].join()
    const text = `(async function (${RUNTIME}, ${names}) { ${directive} ${RUNTIME}.watch(() => ({${names}})); ${hoisted}\n${body}\n})`
    let run
    try {
      run = runInThisContext(text, { filename: this.#name, lineOffset: -1 })
    } catch (error) {
      // The stack begins with the place, and quotes the rewritten line.
      throw this.#syntaxError(error.message, { line: /:(\d+)/.exec(error.stack)[1], column: 0 })
    }
    return async () => {
      const last = await run(this.#runtime(scope), ...shadows.values())
      this.#completed = true
      return last ?? []
    }
  }

  end(scope) {
    this.ended = true
    scope.settle(!this.#completed)
  }

  #translate() {
    let code = this.#source.replace(/^#!/, '//')
    if (isObjectLiteral(code)) code = `(${code})`
    try {
      if (this.#isTypeScript) ({ code, originalLine: this.#originalLine } = require('./typescript.js').transpile(code))
      return rewrite(code, { resetVars: this.#isTypeScript })
    } catch (error) {
      throw error.loc ? this.#syntaxError(error.message.replace(/ \(\d+:\d+\)$/, ''), error.loc) : error
    }
  }

  #syntaxError(message, { line, column }) {
    const stack = `SyntaxError: ${message}\n    at ${this.#name}:${line}:${column + 1}`
    return Object.defineProperty(new SyntaxError(message), 'stack', { value: stack })
  }

  // #runtime returns what rewritten code calls.
  #runtime(scope) {
    // A promise cannot be cancelled, but an interrupted cell need never hear of it.
    const never = () => new Promise(() => {})
    const guard = (awaited) =>
      Promise.resolve(awaited).then(
        (value) => (this.ended ? never() : value),
        (error) => (this.ended ? never() : Promise.reject(error)),
      )
    return {
      guard,
      async *guardEach(values) {
        for await (const value of values) yield guard(value)
      },
      import: importModule,
      bind: async (specifier, options, names) => this.#pick(await guard(importModule(specifier, options)), specifier, names),
      meta: importMeta(this.#name),
      seal: (names) => scope.seal(names),
      watch: (read) => scope.watch(read),
    }
  }

  // #pick returns the named exports of a module; '*' stands for all.
  #pick(namespace, specifier, names) {
    return names.map((name) => {
      if (name === '*') return namespace
      if (name in namespace) return namespace[name]
      // Node cannot always tell what a CommonJS module exports.
      if (name in Object(namespace.default)) return namespace.default[name]
      if (this.#isTypeScript) return undefined // it may be a type
      throw new SyntaxError(`The module '${specifier}' has no export named '${name}'`)
    })
  }
}
