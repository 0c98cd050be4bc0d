// Loads modules for cells: from the working directory, and else from npm's global packages.
'use strict'
const fs = require('fs')
const Module = require('module')
const path = require('path')
const { pathToFileURL } = require('url')

// moduleAt returns a module that resolves names as a file in dir would.
function moduleAt(dir) {
  const module = new Module(path.join(dir, '[cell]'))
  module.filename = module.id
  module.paths = Module._nodeModulePaths(dir)
  return module
}

function globalFolders() {
  const { env } = process
  let configured
  try {
    configured = /^\s*prefix\s*=\s*(.+?)\s*$/m.exec(fs.readFileSync(`${env.HOME}/.npmrc`, 'utf8'))?.[1]
    configured = configured?.replace(/^(~|\$\{HOME\})/, env.HOME)
  } catch {} // most users have none
  const prefixes = [env.npm_config_prefix, env.NPM_CONFIG_PREFIX, configured, '/usr/local', path.resolve(process.execPath, '../..')]
  return prefixes.filter(Boolean).map((prefix) => path.join(prefix, 'lib/node_modules'))
}

const allFolders = () => [...Module._nodeModulePaths(process.cwd()), ...globalFolders(), ...Module.globalPaths]

const isPackage = (specifier) => typeof specifier === 'string' && !/^([./#]|[a-z]+:|$)/.test(specifier) && !Module.isBuiltin(specifier)

// folderOf returns the folder that has a package. Node is never left to look for
// one that is missing: it would remember, and misread it once it is installed.
function folderOf(specifier) {
  const name = specifier.split('/', specifier.startsWith('@') ? 2 : 1).join('/')
  const has = (folder) => ['', '.js', '.json', '.node'].some((suffix) => fs.existsSync(path.join(folder, name + suffix)))
  const folder = allFolders().find(has)
  if (folder) return folder
  const error = new Error(`Cannot find module '${specifier}'; install it with: npm install ${name}`)
  throw Object.assign(error, { code: 'MODULE_NOT_FOUND' })
}

function parentFor(specifier) {
  const parent = moduleAt(process.cwd())
  if (isPackage(specifier)) parent.paths = [folderOf(specifier)]
  return parent
}

const requireModule = (specifier) => parentFor(specifier).require(specifier)
const resolve = (specifier, options) => Module._resolveFilename(specifier, parentFor(specifier), false, options)

const importers = new Map() // by directory

function importFrom(dir, specifier, options) {
  if (!importers.has(dir)) {
    const module = moduleAt(dir)
    module._compile('module.exports = (specifier, options) => import(specifier, options)', module.filename)
    importers.set(dir, module.exports)
  }
  return importers.get(dir)(specifier, options)
}

exports.importModule = async (specifier, options) => {
  if (!isPackage(specifier)) return importFrom(process.cwd(), specifier, options)
  const folder = folderOf(specifier)
  if (path.basename(folder) === 'node_modules') return importFrom(path.dirname(folder), specifier, options)
  return importFrom(folder, pathToFileURL(resolve(specifier)).href, options) // import knows no NODE_PATH
}

exports.importMeta = (name) => ({
  get dirname() {
    return process.cwd()
  },
  get filename() {
    return path.resolve(name)
  },
  get url() {
    return pathToFileURL(this.filename).href
  },
})

// commonJS returns the variables that a CommonJS script has.
exports.commonJS = () => {
  const module = moduleAt(process.cwd())
  const require = Object.assign((specifier) => requireModule(specifier), { resolve, cache: Module._cache, main: module })
  return { require, module, exports: module.exports, __dirname: process.cwd(), __filename: module.filename }
}

// requireCopies yields each copy of a package that loads, the nearest first.
exports.requireCopies = function* (name) {
  for (const folder of allFolders()) {
    try {
      if (fs.existsSync(path.join(folder, name))) yield requireModule(path.join(folder, name))
    } catch {} // the next may do
  }
}

// forgetHalfLoaded lets a module whose loading was interrupted be loaded again.
exports.forgetHalfLoaded = () => {
  for (const [name, module] of Object.entries(Module._cache)) {
    if (module.loaded === false) delete Module._cache[name]
  }
}
