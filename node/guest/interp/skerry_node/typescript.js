// Turns TypeScript into JavaScript, without checking its types.
'use strict'
const { SourceMap } = require('module')
const { requireCopies } = require('./modules.js')

let ts

// load ends the process if there is no compiler.
exports.load = () => {
  for (ts of requireCopies('typescript')) {
    if (ts.transpileModule && parseInt(ts.version) >= 5) return // version 7 is no library
  }
  process.stderr.write('TypeScript 5 or 6 is not installed; run: npm install --global typescript@5\n')
  process.exit(1)
}

// transpile returns the code, and a function from its places to the source's lines.
exports.transpile = (source) => {
  const { outputText, sourceMapText, diagnostics } = ts.transpileModule(source, {
    reportDiagnostics: true,
    compilerOptions: {
      target: ts.ScriptTarget.ES2022,
      module: ts.ModuleKind.Preserve ?? ts.ModuleKind.ESNext,
      moduleDetection: ts.ModuleDetectionKind.Force, // for top-level await
      verbatimModuleSyntax: true, // a later cell may use an import that this one does not
      sourceMap: true,
    },
  })
  const fault = diagnostics.find(({ file }) => file)
  if (fault) {
    const { line, character } = fault.file.getLineAndCharacterOfPosition(fault.start)
    const error = new SyntaxError(ts.flattenDiagnosticMessageText(fault.messageText, '\n'))
    throw Object.assign(error, { loc: { line: line + 1, column: character } })
  }
  const originalLine = (line, column) => {
    const entry = new SourceMap(JSON.parse(sourceMapText)).findEntry(line - 1, column - 1)
    return (entry.originalLine ?? line - 1) + 1
  }
  return { code: outputText, originalLine }
}
