// Groups the tokens of a cell's top level into statements.
/** @import { Token } from "./tokens.js" */

/** @param {string} words */
const setOf = (words) => new Set(words.split(" "));

// A line that ends in one of these words goes on.
const UNFINISHED = setOf("await class const delete extends function in instanceof let new typeof var void");
const CLOSED = setOf('( [ { " ` /./ ++ --');
// A line that begins with one of these is a new statement, if the last line could end.
const OPENING = setOf('{ " ++ -- ! ~');
const NOT_EXPRESSIONS = setOf(
  "; { break class const continue debugger do export for function if let return switch throw try var while with",
);

/** @param {Token[]} tokens */
export function split(tokens) {
  const statements = [];
  for (let start = 0; start < tokens.length; ) {
    const end = endOf(tokens, start);
    statements.push(tokens.slice(start, end));
    start = end;
  }
  return statements;
}

/** @param {Token[]} statement */
export const isImport = ([first, second]) => first.text === "import" && second !== undefined && second.text !== "(" && second.text !== ".";

/** @param {Token[]} statement */
export function isExpression(statement) {
  const second = statement[1]?.text;
  return !NOT_EXPRESSIONS.has(statement[0].text) && second !== ":" && !isAsyncFunction(statement, 0) && !isImport(statement);
}

/** @param {Token[]} expression */
export function isAssignment(expression) {
  for (const { text } of expression) {
    if (text === "=>" || text === "?") return false;
    if (text.endsWith("=") && !/^(?:[=!]==?|[<>]=)$/.test(text)) return true;
  }
  return false;
}

/**
 * @param {Token[]} tokens
 * @param {number} at
 */
const isAsyncFunction = (tokens, at) => tokens[at].text === "async" && tokens[at + 1]?.text === "function" && !tokens[at + 1].startsLine;

/**
 * Gives the index after the first token from `at` that has this text.
 * @param {Token[]} tokens
 * @param {number} at
 * @param {string} text
 */
function after(tokens, at, text) {
  let end = at;
  while (end < tokens.length && tokens[end].text !== text) end++;
  return end + 1;
}

/**
 * Gives the index after the statement that begins at `at`.
 * @param {Token[]} tokens
 * @param {number} at
 * @returns {number}
 */
function endOf(tokens, at) {
  const second = tokens[at + 1]?.text;
  switch (tokens[at]?.text) {
    case undefined:
      return at;
    case ";":
    case "{":
      return at + 1;
    case "if": {
      const end = endOf(tokens, at + 2);
      return tokens[end]?.text === "else" ? endOf(tokens, end + 1) : end;
    }
    case "for":
    case "while":
    case "with":
      return endOf(tokens, after(tokens, at, "("));
    case "do":
      return withSemicolon(tokens, endOf(tokens, at + 1) + 2);
    case "try": {
      const end = tokens[at + 2]?.text === "catch" ? after(tokens, at + 2, "{") : at + 2;
      return tokens[end]?.text === "finally" ? end + 2 : end;
    }
    case "async":
      return isAsyncFunction(tokens, at) ? after(tokens, at, "{") : endOfSimple(tokens, at);
    case "class":
    case "function":
    case "switch":
      return after(tokens, at, "{");
    case "import":
      return second === "(" || second === "." ? endOfSimple(tokens, at) : endOfImport(tokens, at);
    case "export":
      if (second === "*" || (second === "{" && tokens[at + 2]?.text === "from")) return endOfImport(tokens, at);
      if (second === "{") return withSemicolon(tokens, at + 2);
      if (second !== "default") return endOf(tokens, at + 1);
      return tokens[at + 2]?.text === "{" ? endOfSimple(tokens, at + 2) : endOf(tokens, at + 2);
    default:
      return second === ":" ? endOf(tokens, at + 2) : endOfSimple(tokens, at);
  }
}

/**
 * @param {Token[]} tokens
 * @param {number} end
 */
const withSemicolon = (tokens, end) => (tokens[end]?.text === ";" ? end + 1 : end);

/**
 * @param {Token[]} tokens
 * @param {number} at
 */
function endOfImport(tokens, at) {
  const end = after(tokens, at, '"');
  const hasAttributes = (tokens[end]?.text === "with" || tokens[end]?.text === "assert") && tokens[end + 1]?.text === "{";
  return withSemicolon(tokens, hasAttributes ? end + 2 : end);
}

/**
 * Finds a semicolon, or the line's end where JavaScript would insert one.
 * @param {Token[]} tokens
 * @param {number} at
 */
function endOfSimple(tokens, at) {
  for (let end = at + 1; end < tokens.length; end++) {
    const last = tokens[end - 1];
    const next = tokens[end];
    if (last.text === ";") return end;
    if (!next.startsLine) continue;
    const canEnd = last.isWord ? !UNFINISHED.has(last.text) || tokens[end - 2]?.text === "." : CLOSED.has(last.text);
    const canBegin = next.isWord ? next.text !== "in" && next.text !== "instanceof" : OPENING.has(next.text);
    if (canEnd && canBegin) return end;
  }
  return tokens.length;
}
