// Loads ES modules, CommonJS and JSON from the sandbox's files, and loads one again once it, or one that it uses, has changed.
//
// QuickJS keeps a module for good under its name. So each version of a file has a name of its own: its path, "?" and a number.
import { notInIsolate } from "../shared/advice.js";
import { dirname, resolve as resolvePath, toFileURL } from "../shared/paths.js";
import { cwd } from "./environment.js";
import * as files from "./files.js";
import { host, library, newError } from "./outside.js";
import { find, isDeclaredESModule } from "./resolver.js";
import { HELPERS } from "./rewrite.js";
import { remember, shown, transpile } from "./sources.js";

/**
 * @typedef {object} Version
 * @property {string} path
 * @property {string} name
 * @property {string} stamp changes with the file
 * @property {number} checkedAt is an epoch of the files
 * @property {Set<Version>} uses
 * @property {Set<Version>} users
 * @property {{ exports: any }} [module] is set for CommonJS and JSON
 */

const WRAPPER = "(function (exports, require, module, __filename, __dirname) {";

/** @type {Map<string, Version>} by path */
const current = new Map();
/** @type {Map<string, { exports: any }>} by path: the CommonJS or JSON that ran last, even if its file has changed since */
const ran = new Map();
/** @type {Version[]} those that are new since the last cell began */
let recent = [];
let lastNumber = 0;

files.watchWrites((path) => forget(current.get(path)));

/** @param {Version | undefined} version */
function forget(version) {
  const stale = version ? [version] : [];
  for (const each of stale) {
    if (current.get(each.path) !== each) continue;
    current.delete(each.path);
    for (const used of each.uses) used.users.delete(each);
    for (const user of each.users) stale.push(user);
  }
}

export function keepLoaded() {
  if (recent.length > 0) recent = [];
}

/** Lets a module whose loading was interrupted be loaded again. */
export function forgetHalfLoaded() {
  for (const version of recent) forget(version);
  recent = [];
}

/** @param {string} path */
function stampOf(path) {
  const entry = files.stat(path);
  return entry ? `${entry.size}@${entry.modifiedMs}` : "";
}

/**
 * @param {string} path
 * @param {Version | undefined} user
 */
function versionOf(path, user) {
  const known = current.get(path);
  const unchecked = known ? [known] : [];
  for (const each of unchecked) {
    if (each.checkedAt === files.epoch) continue;
    if (stampOf(each.path) !== each.stamp) forget(each);
    each.checkedAt = files.epoch;
    for (const used of each.uses) unchecked.push(used);
  }
  let version = current.get(path);
  if (!version) {
    version = { path, name: `${path}?${++lastNumber}`, stamp: stampOf(path), checkedAt: files.epoch, uses: new Set(), users: new Set() };
    recent.push(version);
    current.set(path, version);
  }
  if (user) {
    user.uses.add(version);
    version.users.add(user);
  }
  return version;
}

/** @type {Runtime["resolve"]} */
export function resolve(base, specifier) {
  const user = current.get(shown(base));
  try {
    const path = find(specifier, base.startsWith("/") ? dirname(shown(base)) : cwd(), "import");
    return path.startsWith("node:") ? path : versionOf(path, user).name;
  } catch (error) {
    forget(user); // QuickJS would remember that it failed
    throw error;
  }
}

/** @type {Runtime["load"]} */
export function load(name) {
  if (name.startsWith("node:")) return reexport(name);
  const version = versionOf(shown(name), undefined);
  try {
    const source = version.module ? undefined : runUnlessESModule(version);
    if (source === undefined) return reexport(version.path);
    return source.includes("import.meta")
      ? `Object.assign(import.meta, ${HELPERS}.meta(${JSON.stringify(version.path)}));${source}`
      : source;
  } catch (error) {
    forget(version);
    throw error;
  }
}

/**
 * Gives an ES module that stands for one of another kind.
 * @param {string} path
 */
function reexport(path) {
  const exports = exportsOf(path);
  const hasNames = !path.endsWith(".json") && exports === Object(exports);
  const names = hasNames ? Object.keys(exports).filter((name) => name !== "default" && name.isWellFormed()) : [];
  const lines = names.map((name, i) => `const e${i} = m[${JSON.stringify(name)}]; export { e${i} as ${JSON.stringify(name)} };`);
  return `const m = ${HELPERS}.exports(${JSON.stringify(path)}); export default m; ${lines.join("")}`;
}

/** @param {string} path */
export const exportsOf = (path) => (path.startsWith("node:") ? library.builtins[path.slice(5)] : ran.get(path)?.exports);

/**
 * Runs a file that is JSON or CommonJS. For an ES module it gives the source.
 * @param {Version} version
 */
function runUnlessESModule(version) {
  const { path, name } = version;
  if (/\.(?:node|wasm)$/.test(path)) throw newError("Error", `Cannot load ${path}: ${notInIsolate("native or WebAssembly modules")}`);
  const text = library.decode(files.read(path)).replace(/^#!/, "//");
  const module = library.newModule(path);
  if (path.endsWith(".json")) {
    try {
      module.exports = library.parseJSON(text);
    } catch (error) {
      throw newError("SyntaxError", `${path} is not JSON: ${/** @type {Error} */ (error).message}`);
    }
    keep(version, module);
    return undefined;
  }

  const { code, mappings } = /\.[mc]?ts$/.test(path) ? transpile(text, name) : { code: text, mappings: undefined };
  const body = isDeclaredESModule(path) ? undefined : compileCommonJS(code, name);
  if (mappings) remember(name, "", mappings, body ? WRAPPER.length : 0);
  if (!body) return code;
  keep(version, module);
  Reflect.apply(body, module.exports, [module.exports, module.require, module, path, dirname(path)]);
  return undefined;
}

/**
 * @param {Version} version
 * @param {{ exports: any }} module
 */
function keep(version, module) {
  version.module = module;
  ran.set(version.path, module);
}

/**
 * Any other file is an ES module if it cannot be CommonJS, as in Node.js.
 * @param {string} code
 * @param {string} name
 */
function compileCommonJS(code, name) {
  try {
    return /** @type {Function} */ (host.evaluate(`${WRAPPER}${code}\n})`, name, 0));
  } catch (error) {
    if (/\.c[jt]s$/.test(shown(name)) || !/\b(?:import|export|await)\b/.test(code)) throw error;
    return undefined;
  }
}

/**
 * @param {string} specifier
 * @param {string | undefined} file is that of the module that asks, unless a cell does
 */
export const resolveRequire = (specifier, file) => find(specifier, file ? dirname(file) : cwd(), "require");

/**
 * @param {string} specifier
 * @param {string | undefined} file
 */
export function requireFrom(specifier, file) {
  const path = resolveRequire(specifier, file);
  if (path.startsWith("node:")) return exportsOf(path);
  const version = versionOf(path, file ? current.get(file) : undefined);
  try {
    if (!version.module) runUnlessESModule(version);
  } catch (error) {
    forget(version);
    throw error;
  }
  if (version.module) return version.module.exports;
  throw newError("Error", `${path} is an ES module, which require cannot load; use import`, { code: "ERR_REQUIRE_ESM" });
}

/**
 * Gives the named exports of a module that a cell imports. "*" stands for all.
 * @param {any} namespace
 * @param {string} specifier
 * @param {string[]} names
 * @param {boolean} mayBeTypes
 */
export function pick(namespace, specifier, names, mayBeTypes) {
  const values = [];
  for (let i = 0; i < names.length; i++) {
    const name = names[i];
    if (name === "*") values.push(namespace);
    else if (name in namespace || mayBeTypes) values.push(namespace[name]);
    else {
      const isBuiltin = Object.hasOwn(library.builtins, specifier.replace(/^node:/, ""));
      const advice = isBuiltin ? `: ${notInIsolate(`${name} in ${specifier}`)}` : "";
      throw newError("SyntaxError", `The module '${specifier}' has no export named '${name}'${advice}`);
    }
  }
  return values;
}

/**
 * Gives `import.meta`.
 * @param {string} name is that of a cell, or a path
 */
export function meta(name) {
  const filename = resolvePath(cwd(), name);
  return library.parseJSON(JSON.stringify({ dirname: dirname(filename), filename, url: toFileURL(filename) }));
}
