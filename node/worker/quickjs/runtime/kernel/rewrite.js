// Turns a cell's text into a script. Most cells only get a first statement, and lines keep their numbers.
import { host } from "./outside.js";
import { isVar } from "./scope.js";
import { remember, transpile } from "./sources.js";
import { isAssignment, isExpression, isImport, split } from "./statements.js";
import { Scanner } from "./tokens.js";

/** @import { Token } from "./tokens.js" */

/** The global that rewritten code calls. */
export const HELPERS = "__skerry";

const COMMENTS = /\/\/.*|\/\*[\s\S]*?\*\//g;
const WORDS = /(?:[\w$]|[^\0-\x7f\s])+/g;
// No script may declare these, even though they look like a `var`.
const RESERVED = new Set(["undefined", "NaN", "Infinity", HELPERS]);

/**
 * Gives the script, and what becomes of its last statement's value.
 * @param {string} source
 * @param {string} name
 * @returns {{ code: string, last: "none" | "plain" | "awaited" }}
 */
export function translate(source, name) {
  remember(name, source);
  const text = source.startsWith("#!") ? `//${source.slice(2)}` : source;
  const isTypeScript = name.endsWith(".ts");
  const { code, mappings } = asObjectLiteral(text, name) ?? (isTypeScript ? transpile(text, name) : { code: text });
  const scanner = new Scanner(code);
  const statements = split(scanner.tokens());
  const rewriter = new Rewriter(code, isTypeScript);
  for (const statement of statements) rewriter.statement(statement);
  for (const start of scanner.metas) rewriter.replace(start, start + "import.meta".length, `${HELPERS}.meta("${name}")`);

  const first = statements[0];
  const isStrict = first?.[0].text === '"' && code.slice(first[0].start + 1, first[0].end - 1) === "use strict";
  const prefix = `${isStrict ? '"use strict";' : ""}${HELPERS}.declared();${rewriter.hoisted}`;
  if (mappings) remember(name, source, mappings, prefix.length);

  const final = statements.findLast(([{ text }, next]) => text !== ";" && !(text === "export" && next?.text === "{"));
  const last = !final || !isExpression(final) ? "none" : isAssignment(final) ? "plain" : "awaited";
  return { code: prefix + rewriter.result(), last };
}

/**
 * As a statement, {a: 1} would be a block.
 * @param {string} text
 * @param {string} name
 * @returns {{ code: string, mappings?: string } | undefined}
 */
function asObjectLiteral(text, name) {
  if (!text.trimStart().startsWith("{") || !text.trimEnd().endsWith("}") || new Scanner(text).tokens().length > 1) return undefined;
  try {
    if (name.endsWith(".ts")) return transpile(`(${text})`, name);
    host.evaluate(`async () => (${text})`, name, 0);
    return { code: `(${text})` };
  } catch {
    return undefined;
  }
}

class Rewriter {
  /** What has to run before the cell's own statements. */
  hoisted = "";
  /** @type {{ start: number, end: number, text: string }[]} */
  #edits = [];
  #onlyImports = true; // so far
  #importsEnd = 0;
  #lateImports = "";
  #code;
  #isTypeScript;

  /**
   * @param {string} code
   * @param {boolean} isTypeScript
   */
  constructor(code, isTypeScript) {
    this.#code = code;
    this.#isTypeScript = isTypeScript;
  }

  /**
   * @param {number} start
   * @param {number} end
   * @param {string} text
   */
  replace(start, end, text) {
    this.#edits.push({ start, end, text: text + this.#code.slice(start, end).replace(/[^\n]+/g, "") });
  }

  result() {
    if (this.#lateImports) this.#edits.unshift({ start: this.#importsEnd, end: this.#importsEnd, text: this.#lateImports });
    if (this.#edits.length === 0) return this.#code;
    let result = "";
    let done = 0;
    for (const { start, end, text } of this.#edits.sort((a, b) => a.start - b.start)) {
      result += this.#code.slice(done, start) + text;
      done = end;
    }
    return result + this.#code.slice(done);
  }

  /**
   * @param {Token[]} tokens
   * @returns {void}
   */
  statement(tokens) {
    this.#onlyImports &&= isImport(tokens);
    switch (tokens[0].text) {
      case "import":
        return isImport(tokens) ? this.#import(tokens) : undefined;
      case "export":
        return this.#export(tokens);
      case "const":
      case "let":
        return this.#lexical(tokens);
      case "class":
        return this.#class(tokens);
      case "var":
        return this.#var(tokens);
    }
  }

  /** @param {Token} token */
  #textOf({ start, end }) {
    return this.#code.slice(start, end);
  }

  /** @param {Token[]} tokens */
  #remove(tokens) {
    this.replace(tokens[0].start, tokens[tokens.length - 1].end, ";");
  }

  /** @param {Token[]} tokens */
  #lexical(tokens) {
    const targets = [1];
    for (let i = 2; i < tokens.length; i++) {
      if (tokens[i - 1].text === ",") targets.push(i);
    }
    if (tokens.length < 2 || !targets.some((i) => this.#wordsIn(tokens[i]).some(needsVar))) return;
    this.replace(tokens[0].start, tokens[0].end, "var");
    for (const i of targets) {
      if (tokens[i + 1]?.text !== "=") this.replace(tokens[i].end, tokens[i].end, " = void 0");
    }
  }

  /**
   * Gives a name, or at least the names that a pattern declares.
   * @param {Token} token
   */
  #wordsIn(token) {
    return token.isWord ? [token.text] : (this.#textOf(token).match(WORDS) ?? []);
  }

  /** @param {Token[]} tokens */
  #class(tokens) {
    if (tokens.length < 3 || !needsVar(tokens[1].text)) return;
    const { end } = tokens[tokens.length - 1];
    this.replace(tokens[0].start, tokens[0].start, `var ${tokens[1].text} = `);
    this.replace(end, end, ";");
  }

  /**
   * An enum or a namespace adds to what its name holds, which may be from an earlier cell.
   * @param {Token[]} tokens
   */
  #var(tokens) {
    if (!this.#isTypeScript || tokens.length < 3 || !tokens[1].isWord) return;
    const name = tokens[1].text;
    if (tokens.length === 3 || this.#textOf(tokens[tokens.length - 2]) === `(${name} || {})`) this.hoisted += `${name} = void 0;`;
  }

  /**
   * Every top-level name outlasts its cell, so an export is just its declaration.
   * @param {Token[]} tokens
   */
  #export(tokens) {
    const second = tokens[1]?.text;
    if (second === "{" || second === "*") return this.#remove(tokens);
    const rest = tokens.slice(second === "default" ? 2 : 1);
    if (rest.length === 0) return;
    const words = rest.slice(0, 4).map(({ text }) => text);
    if (second !== "default" || /^(?:(?:async )?function(?: \*)?|class) (?!extends )[^({*]/.test(words.join(" "))) {
      this.replace(tokens[0].start, rest[0].start, ";");
      return this.statement(rest);
    }
    const { end } = rest[rest.length - 1];
    this.replace(tokens[0].start, rest[0].start, ";0, ");
    this.replace(end, end, ";");
  }

  /**
   * One that is not well formed is left for QuickJS to refuse.
   * @param {Token[]} tokens
   */
  #import(tokens) {
    const at = tokens.findIndex(({ text }) => text === '"');
    if (at < 0 || (at > 1 && tokens[at - 1].text !== "from")) return;
    const bindings = this.#bindings(tokens.slice(1, Math.max(1, at - 1)));
    if (!bindings) return;
    const specifier = this.#textOf(tokens[at]);
    const locals = bindings.map(([, local]) => local);
    const names = bindings.map(([imported]) => imported);
    const values = `${HELPERS}.pick(await import(${specifier}), ${specifier}, [${names}], ${this.#isTypeScript})`;
    const declaration = `${locals.some(needsVar) ? "var" : "const"} [${locals}] = ${values};`;
    // Imports run first. Those that are first already stay on their lines, for their errors to point at.
    if (!this.#onlyImports) this.#lateImports += declaration;
    this.replace(tokens[0].start, tokens[tokens.length - 1].end, this.#onlyImports ? declaration : ";");
    if (this.#onlyImports) this.#importsEnd = tokens[tokens.length - 1].end;
  }

  /**
   * Gives the code for each imported name, with its local name.
   * @param {Token[]} clause
   */
  #bindings(clause) {
    /** @type {[string, string][]} */
    const bindings = [];
    let rest = clause;
    if (rest[0]?.isWord) {
      if (rest.length > 1 && rest[1].text !== ",") return undefined;
      bindings.push(['"default"', rest[0].text]);
      rest = rest.slice(2);
    }
    if (rest.length === 0) return bindings;
    if (rest.length === 3 && rest[0].text === "*" && rest[1].text === "as") return [...bindings, ['"*"', rest[2].text]];
    if (rest.length > 1 || rest[0].text !== "{") return undefined;
    for (const item of this.#textOf(rest[0]).slice(1, -1).replace(COMMENTS, " ").split(",")) {
      if (item.trim() === "") continue;
      const [, imported, local = imported] = /^\s*("[^"]*"|'[^']*'|\S+)(?:\s+as\s+(\S+))?\s*$/.exec(item) ?? [];
      if (!imported) return undefined;
      bindings.push([/^["']/.test(imported) ? imported : `"${imported}"`, local]);
    }
    return bindings;
  }
}

/** @param {string} name */
const needsVar = (name) => isVar(name) && !RESERVED.has(name);
