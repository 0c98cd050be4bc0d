// Keeps what cells declare at their top level.
'use strict'
const { commonJS } = require('./modules.js')

const { defineProperty, getOwnPropertyDescriptor, hasOwn } = Object

// A declared name is a property of the global object, so that a function sees
// what a later cell declares anew. The exception is a name that Node defines, such
// as setTimeout or Request, which libraries need as it is. That is shadowed
// instead: passed to each cell as an argument, and read back once it has ended.
exports.Scope = class {
  #builtIn = new Set(Object.getOwnPropertyNames(globalThis))
  #shadows = new Map(Object.entries(commonJS()))
  #assigned = new Set()
  #unguarded = new Set() // constants
  #readShadows = null
  #added = [] // by the running cell

  // declare readies names for assignment, and returns all shadows.
  declare(names) {
    for (const name of names) {
      if (this.#shadows.has(name)) continue
      if (this.#builtIn.has(name)) {
        this.#shadows.set(name, globalThis[name])
        continue
      }
      this.#unguarded.delete(name)
      if (!hasOwn(globalThis, name)) this.#added.push(name)
      defineProperty(globalThis, name, { value: globalThis[name], writable: true, enumerable: true, configurable: true })
    }
    return this.#shadows
  }

  // lend gives a name a value, and returns a function that brings back what that has hidden, unless
  // the cell has given the name to something else. A value that hides nothing stays.
  lend(name, value) {
    const shadowed = this.#shadows.has(name)
    if (shadowed || this.#builtIn.has(name)) {
      const hidden = this.#shadows.get(name)
      this.#shadows.set(name, value)
      return () => {
        if (this.#shadows.get(name) !== value) return
        if (shadowed) this.#shadows.set(name, hidden)
        else this.#shadows.delete(name)
      }
    }
    const hidden = getOwnPropertyDescriptor(globalThis, name)
    defineProperty(globalThis, name, { value, writable: true, enumerable: true, configurable: true })
    return () => {
      if (hidden && globalThis[name] === value) defineProperty(globalThis, name, hidden)
    }
  }

  // seal makes constants of names, until they are declared again.
  seal(names) {
    for (const name of names) {
      if (!this.#shadows.has(name)) this.#unguarded.add(name)
    }
    this.#guard(names.filter((name) => this.#assigned.has(name)))
  }

  expectAssignments(names) {
    for (const name of names) this.#assigned.add(name)
    this.#guard(names)
  }

  // A guarded constant is ten times slower to read, so only those that some cell
  // may assign to are guarded.
  #guard(names) {
    for (const name of names) {
      if (!this.#unguarded.delete(name)) continue
      const value = globalThis[name]
      defineProperty(globalThis, name, {
        get: () => value,
        set() {
          throw new TypeError('Assignment to constant variable.')
        },
      })
    }
  }

  watch(readShadows) {
    this.#readShadows = readShadows
  }

  // settle follows each cell. A failed one leaves no names that it never reached.
  settle(failed) {
    if (this.#readShadows) this.#shadows = new Map(Object.entries(this.#readShadows()))
    for (const name of this.#added) {
      if (failed && globalThis[name] === undefined) delete globalThis[name]
    }
    this.#readShadows = null
    this.#added = []
  }
}
