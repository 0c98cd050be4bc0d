// Finds the file that an import or a require means.
import { notInIsolate } from "../shared/advice.js";
import { basename, dirname, fromFileURL, resolve } from "../shared/paths.js";
import * as files from "./files.js";
import { library, newError } from "./outside.js";

const SUFFIXES = ["", ".js", ".ts", ".mjs", ".cjs", ".json", "/index.js", "/index.ts"];
const NODE_MODULES = new Set(
  `assert async_hooks child_process cluster console constants dgram diagnostics_channel dns domain events http http2 https inspector
  net os perf_hooks punycode querystring readline repl stream string_decoder tls tty v8 vm wasi worker_threads zlib`.split(/\s+/),
);

/**
 * Gives an absolute path, or "node:" and the name of a built-in module.
 * @param {string} specifier
 * @param {string} from is a directory
 * @param {"import" | "require"} how
 * @returns {string}
 */
export function find(specifier, from, how) {
  const builtin = specifier.replace(/^node:/, "");
  if (Object.hasOwn(library.builtins, builtin)) return `node:${builtin}`;
  if (specifier.startsWith("node:")) throw notFound(specifier, how, notInIsolate(`module ${specifier}`));
  if (/^(?:\.{0,2}\/|\.{1,2}$|file:)/.test(specifier)) {
    const path = resolve(from, specifier.startsWith("file:") ? fromFileURL(specifier) : specifier);
    return fileAt(path) ?? mainOf(path, how) ?? fail(notFound(specifier, how, `there is no file ${path}`));
  }
  if (/^[a-z]+:/.test(specifier)) throw notFound(specifier, how, "modules come only from the sandbox's files, so write it to one");
  const found = specifier.startsWith("#") ? inImports(specifier, from, how) : inPackages(specifier, from, how);
  if (found) return found;
  if (NODE_MODULES.has(specifier.split("/")[0])) throw notFound(specifier, how, notInIsolate(`module node:${specifier}`));
  throw notFound(specifier, how, `it is not in a node_modules folder among the sandbox's files, and ${notInIsolate("npm")}`);
}

/**
 * @param {string} specifier
 * @param {string} how
 * @param {string} reason
 */
function notFound(specifier, how, reason) {
  const code = how === "import" ? "ERR_MODULE_NOT_FOUND" : "MODULE_NOT_FOUND";
  return newError("Error", `Cannot find module '${specifier}': ${reason}`, { code });
}

/**
 * @param {Error} error
 * @returns {never}
 */
function fail(error) {
  throw error;
}

/** @param {string} path */
const isFile = (path) => files.stat(path)?.isDir === false;

/** @param {string} path */
function fileAt(path) {
  // TypeScript's authors import "./a.js" and mean a.ts.
  return [...SUFFIXES.map((suffix) => path + suffix), path.replace(/\.([mc]?)js$/, ".$1ts")].find(isFile);
}

/** @param {string} from */
function* foldersFrom(from) {
  for (let folder = from; ; folder = dirname(folder)) {
    yield folder;
    if (folder === "/") return;
  }
}

/**
 * @param {string} folder
 * @returns {any}
 */
function manifestIn(folder) {
  const path = resolve(folder, "package.json");
  if (!isFile(path)) return undefined;
  try {
    return JSON.parse(library.decode(files.read(path)));
  } catch (error) {
    throw newError("SyntaxError", `${path} is not JSON: ${/** @type {Error} */ (error).message}`);
  }
}

/**
 * Reports whether a file's name, or the package.json nearest to it, says that it is an ES module.
 * @param {string} path
 */
export function isDeclaredESModule(path) {
  if (/\.[mc][jt]s$/.test(path)) return path.at(-3) === "m";
  return nearestManifest(dirname(path))?.manifest.type === "module";
}

/** @param {string} from */
function nearestManifest(from) {
  for (const folder of foldersFrom(from)) {
    if (basename(folder) === "node_modules") break;
    const manifest = manifestIn(folder);
    if (manifest) return { folder, manifest };
  }
  return undefined;
}

/**
 * @param {string} folder
 * @param {string} how
 */
function mainOf(folder, how, manifest = manifestIn(folder)) {
  const main = manifest?.main ?? (how === "import" ? manifest?.module : undefined);
  return typeof main === "string" ? fileAt(resolve(folder, main)) : undefined;
}

/**
 * @param {string} specifier
 * @param {string} from
 * @param {"import" | "require"} how
 */
function inPackages(specifier, from, how) {
  const name = specifier.split("/", specifier.startsWith("@") ? 2 : 1).join("/");
  const subpath = `.${specifier.slice(name.length)}`;
  for (const parent of foldersFrom(from)) {
    const folder = resolve(parent, `node_modules/${name}`);
    if (basename(parent) === "node_modules" || !files.stat(folder)?.isDir) continue;
    const manifest = manifestIn(folder);
    const exports = manifest?.exports;
    if (exports == null) {
      const path = resolve(folder, subpath);
      const found = subpath === "." ? (mainOf(folder, how, manifest) ?? fileAt(path)) : (fileAt(path) ?? mainOf(path, how));
      return found ?? fail(notFound(specifier, how, `the package in ${folder} has no such file`));
    }
    const hasSubpaths = typeof exports === "object" && Object.keys(exports)[0]?.startsWith(".");
    const target = lookUp(hasSubpaths ? exports : { ".": exports }, subpath, how);
    return (target && fileAt(resolve(folder, target))) || fail(notFound(specifier, how, `the package in ${folder} does not export it`));
  }
  return undefined;
}

/**
 * @param {string} specifier
 * @param {string} from
 * @param {"import" | "require"} how
 */
function inImports(specifier, from, how) {
  const nearest = nearestManifest(from);
  const target = lookUp(nearest?.manifest.imports ?? {}, specifier, how);
  return nearest && target && !target.startsWith("#") ? find(target, nearest.folder, how) : undefined;
}

/**
 * @param {Record<string, unknown>} map is a package's `exports` or `imports`
 * @param {string} key
 * @param {string} how
 */
function lookUp(map, key, how) {
  if (Object.hasOwn(map, key)) return choose(map[key], how);
  for (const pattern of Object.keys(map).sort((a, b) => b.indexOf("*") - a.indexOf("*") || b.length - a.length)) {
    const [head, tail] = pattern.split("*");
    if (tail === undefined || !key.startsWith(head) || !key.endsWith(tail)) continue;
    return choose(map[pattern], how)?.replaceAll("*", () => key.slice(head.length, key.length - tail.length));
  }
  return undefined;
}

/**
 * An isolate is more like a browser's worker than like Node.js, so it takes the builds for those.
 * @param {unknown} target
 * @param {string} how
 * @returns {string | undefined}
 */
function choose(target, how) {
  if (typeof target === "string") return target;
  for (const [condition, inner] of Object.entries(target ?? {})) {
    const applies = Array.isArray(target) || ["worker", "browser", how, "default"].includes(condition);
    const chosen = applies ? choose(inner, how) : undefined;
    if (chosen) return chosen;
  }
  return undefined;
}
