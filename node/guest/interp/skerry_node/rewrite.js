// Rewrites a cell as the body of an async function whose top-level declarations
// are assignments, so that they outlast it and can be repeated. Lines keep their numbers.
'use strict'
const acorn = require('internal/deps/acorn/acorn/dist/acorn')

const RUNTIME = '__skerry'
const OPTIONS = {
  ecmaVersion: 'latest',
  allowAwaitOutsideFunction: true,
  allowImportExportEverywhere: true,
  preserveParens: true,
}

// The parser in some builds of Node is older than their engine.
class Parser extends acorn.Parser {
  validateRegExpFlags() {}
  validateRegExpPattern() {}

  parseImport(node) {
    this.importing = node
    super.parseImport(node)
    this.importing = null
    return node
  }

  parseWithClause() {
    return [] // left for semicolon
  }

  semicolon() {
    const mayHaveAttributes = this.type === acorn.tokTypes._with || (this.isContextual('assert') && !this.canInsertSemicolon())
    if (this.importing && mayHaveAttributes) {
      this.next()
      this.importing.options = this.parseObj(false)
    }
    super.semicolon()
  }
}

// As a statement, {a: 1} would be a block.
function isObjectLiteral(code) {
  if (!code.trimStart().startsWith('{') || !code.trimEnd().endsWith('}')) return false
  try {
    return Parser.parse(`(${code})`, OPTIONS).body[0].expression.expression.type === 'ObjectExpression'
  } catch {
    return false
  }
}

const isNode = (value) => typeof value?.type === 'string' && 'start' in value
const opensScope = (node) => /Function|^StaticBlock$/.test(node.type)

function childrenOf(node) {
  return Object.values(node).flat().filter(isNode).sort((a, b) => a.start - b.start || b.end - a.end)
}

function namesIn(pattern) {
  if (!pattern) return []
  if (pattern.type === 'Identifier') return [pattern.name]
  const { properties, elements, value, left, argument } = pattern
  return (properties ?? elements ?? [value ?? left ?? argument]).flatMap(namesIn)
}

// assignedIn adds the names that node assigns to, in whichever scope.
function assignedIn(node, names = new Set()) {
  if (/^(Assignment|Update)Expression$|^For(In|Of)Statement$/.test(node.type)) {
    for (const name of namesIn(node.left ?? node.argument)) names.add(name)
  }
  for (const child of childrenOf(node)) assignedIn(child, names)
  return names
}

class Rewriter {
  declared = new Set()
  #imports = ''
  #functions = ''
  #code
  #assigned
  #resetVars

  constructor(code, assigned, resetVars) {
    this.#code = code
    this.#assigned = assigned
    this.#resetVars = resetVars
  }

  get hoisted() {
    return this.#functions + this.#imports
  }

  program(statements, last) {
    return this.#join(0, this.#code.length, statements, (node) =>
      node === last ? `return [(${this.#around(node, node.expression)})];` : this.#topLevel(node),
    )
  }

  // #join returns a range of the code, with each of nodes replaced.
  #join(start, end, nodes, replace) {
    let text = ''
    for (const node of nodes) {
      if (node.start < start) continue // the key of a shorthand property
      text += this.#code.slice(start, node.start) + replace(node)
      start = node.end
    }
    return text + this.#code.slice(start, end)
  }

  #newlines(start, end) {
    return this.#code.slice(start, end).replace(/[^\n]+/g, '')
  }

  // #around returns a part of node in place of the whole.
  #around(node, part, text = this.#render(part, true)) {
    return this.#newlines(node.start, part.start) + text + this.#newlines(part.end, node.end)
  }

  #topLevel(node) {
    switch (node.type) {
      case 'VariableDeclaration':
        return this.#variables(node, node.kind !== 'var' || this.#resetVars)
      case 'FunctionDeclaration':
        return this.#function(node)
      case 'ClassDeclaration':
        this.declared.add(node.id.name)
        return `void (${node.id.name} = ${this.#render(node, true)});`
      case 'ImportDeclaration':
        return this.#import(node)
      case 'ExportNamedDeclaration':
      case 'ExportDefaultDeclaration':
      case 'ExportAllDeclaration':
        return this.#export(node)
      default:
        return this.#render(node, true)
    }
  }

  // #render rewrites any node. It is outer if no function encloses it.
  #render(node, outer, parent) {
    outer &&= !opensScope(node)
    const inner = (child) => this.#render(child, outer, node)
    const whole = (replace = inner, start = node.start) => this.#join(start, node.end, childrenOf(node), replace)
    const wrapping = (target, call) => (child) => (child === target ? ` ${RUNTIME}.${call}(${inner(child)})` : inner(child))

    if (node.type === 'ImportExpression') return `${RUNTIME}.${whole()}`
    if (node.type === 'MetaProperty' && node.meta.name === 'import') return `${RUNTIME}.meta`
    if (outer && node.type === 'AwaitExpression') return whole(wrapping(node.argument, 'guard'))
    if (outer && node.type === 'ForOfStatement' && node.await) return whole(wrapping(node.right, 'guardEach'))
    if (outer && node.type === 'VariableDeclaration' && node.kind === 'var') {
      const inLoopHead = node === parent.init || node === parent.left
      return inLoopHead ? ` ${this.#assignments(node, false)}` : this.#variables(node, false)
    }
    return whole()
  }

  #assignments(node, reset) {
    return this.#join(node.start + node.kind.length, node.declarations.at(-1).end, node.declarations, (declarator) => {
      for (const name of namesIn(declarator.id)) this.declared.add(name)
      return this.#render(declarator, true) + (reset && !declarator.init ? ' = void 0' : '')
    })
  }

  #variables(node, reset) {
    if (node.kind.endsWith('using')) return this.#render(node, true) // it ends with the cell
    const constants = node.kind === 'const' ? node.declarations.flatMap(({ id }) => namesIn(id)) : []
    const seal = constants.length ? `, ${RUNTIME}.seal(${JSON.stringify(constants)})` : ''
    return `void (${this.#assignments(node, reset)}${seal});${this.#newlines(node.declarations.at(-1).end, node.end)}`
  }

  // The function stays where it is, inside one that is hoisted and assigns it.
  #function(node) {
    const { name, start, end } = node.id
    this.declared.add(name)
    let text = this.#render(node, true)
    // Inside a named expression the name cannot change, as in `f = memoize(f)`.
    if (this.#assigned.has(name)) {
      text = text.slice(0, start - node.start) + text.slice(end - node.start)
    }
    const assign = `${RUNTIME}${node.start}`
    this.#functions += `${assign}();`
    return `function ${assign}() { ${name} = ${text} }`
  }

  #import(node) {
    const locals = node.specifiers.map(({ local }) => local.name)
    const names = node.specifiers.map(({ type, imported }) =>
      type === 'ImportNamespaceSpecifier' ? '*' : (imported?.name ?? imported?.value ?? 'default'),
    )
    for (const name of locals) this.declared.add(name)
    const attributes = node.options && this.#render(node.options, true).replaceAll('\n', ' ')
    const options = attributes ? `{ with: ${attributes} }` : 'void 0'
    this.#imports += `[${locals}] = await ${RUNTIME}.bind(${JSON.stringify(node.source.value)}, ${options}, ${JSON.stringify(names)});`
    return `;${this.#newlines(node.start, node.end)}`
  }

  // Every top-level name outlasts its cell, so an export is just its declaration.
  #export(node) {
    const { declaration } = node
    if (!declaration) return `;${this.#newlines(node.start, node.end)}`
    const isNamed = declaration.type.endsWith('Declaration') && declaration.id !== null
    return `;${this.#around(node, declaration, isNamed ? this.#topLevel(declaration) : `void (${this.#render(declaration, true)});`)}`
  }
}

// rewrite returns the body, with what has to run before it and the names that it
// declares and assigns. With resetVars, `var x` forgets an earlier x, as
// TypeScript's enums need.
function rewrite(code, { resetVars }) {
  const program = Parser.parse(code, OPTIONS)
  const statements = program.body
  const assigned = assignedIn(program)
  const isInert = (node) => node.type === 'EmptyStatement' || (node.type === 'ExportNamedDeclaration' && !node.declaration)
  const final = statements.findLast((node) => !isInert(node))
  const last = final?.type === 'ExpressionStatement' ? final : undefined
  const rewriter = new Rewriter(code, assigned, resetVars)
  const body = rewriter.program(statements, last)
  return {
    body,
    directive: statements.some((node) => node.directive === 'use strict') ? '"use strict";' : '',
    hoisted: rewriter.hoisted,
    declared: rewriter.declared,
    assigned,
    awaitsValue: last?.expression.type !== 'AssignmentExpression',
  }
}

Object.assign(exports, { RUNTIME, isObjectLiteral, rewrite })
