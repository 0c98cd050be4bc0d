// Makes a shared library that calls one function of the process as it is loaded.
// It has no code: only a list of initializers, which the loader fills in.
'use strict'

// Each architecture's number, and that of its relocation for an absolute address.
const MACHINES = { x64: [62, 1], arm64: [183, 257] }

// Where the parts of the file lie.
const [HEADERS, DYNAMIC, HASH, SYMBOLS, RELOCATION, INITIALIZER, STRINGS] = [64, 256, 448, 480, 528, 552, 560]

const PT = { LOAD: 1, DYNAMIC: 2, GNU_STACK: 0x6474e551 }
const DT = { HASH: 4, STRTAB: 5, SYMTAB: 6, RELA: 7, RELASZ: 8, RELAENT: 9, STRSZ: 10, SYMENT: 11, INIT_ARRAY: 25, INIT_ARRAYSZ: 27 }
const READ_WRITE = 6
const GLOBAL_FUNCTION = 0x12

exports.libraryThatCalls = (name) => {
  if (!MACHINES[process.arch]) throw new Error(`${process.arch} is not supported`)
  const [machine, absolute] = MACHINES[process.arch]
  const file = Buffer.alloc(STRINGS + name.length + 2)

  // put writes fields of the given sizes in bytes, and returns where they end.
  const put = (at, sizes, values) => {
    for (const [i, size] of sizes.entries()) {
      file.writeUIntLE(values[i], at, Math.min(size, 6))
      at += size
    }
    return at
  }

  file.write('\x7fELF\x02\x01\x01', 'latin1') // 64 bits, little-endian
  put(16, [2, 2, 4, 8, 8, 8, 4, 2, 2, 2], [3, machine, 1, 0, HEADERS, 0, 0, 64, 56, 3])
  let at = HEADERS
  for (const [type, start, size, alignment] of [
    [PT.LOAD, 0, file.length, 1 << 16],
    [PT.DYNAMIC, DYNAMIC, HASH - DYNAMIC, 8],
    [PT.GNU_STACK, 0, 0, 16],
  ]) {
    at = put(at, [4, 4, 8, 8, 8, 8, 8, 8], [type, READ_WRITE, start, start, start, size, size, alignment])
  }
  const dynamic = {
    HASH, STRTAB: STRINGS, STRSZ: name.length + 2, SYMTAB: SYMBOLS, SYMENT: 24,
    RELA: RELOCATION, RELASZ: 24, RELAENT: 24, INIT_ARRAY: INITIALIZER, INIT_ARRAYSZ: 8,
  }
  at = DYNAMIC
  for (const [tag, value] of Object.entries(dynamic)) at = put(at, [8, 8], [DT[tag], value])
  put(HASH, [4, 4], [1, 2]) // one empty bucket, and two symbols
  put(SYMBOLS + 24, [4, 1], [1, GLOBAL_FUNCTION]) // the first is always null
  put(RELOCATION, [8, 4, 4], [INITIALIZER, absolute, 1])
  file.write(name, STRINGS + 1)
  return file
}
