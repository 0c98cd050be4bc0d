// Finds the tokens at the top level of some code. What is in brackets is one token.
//
// This is no parser, which would take QuickJS many times as long as the cell itself. It never refuses code: QuickJS does.

/**
 * @typedef {object} Token
 * @property {string} text is that of a word or an operator, the opening character of a group, `"` for a string, or
 *   "/./" for a regular expression
 * @property {number} start
 * @property {number} end
 * @property {boolean} isWord
 * @property {boolean} startsLine
 */

const NEXT = /(\s*)(?:((?:[\w$#\\]|[^\0-\x7f\s])+)|(\+\+|--|=>|[=!]==?|[-+*%&|^<>?]+=?|\S))/y;
const IN_GROUP = /[()[\]{}'"`/]/g;
const IN_GROUP_OR_META = /[()[\]{}'"`/]|\bimport\.meta\b/g;
const IN_TEMPLATE = /`|\\[\s\S]|\$\{/g;
const LINE_END = /[\n\r\u2028\u2029]|$/g;
const REGULAR_EXPRESSION = /\/(?:[^/\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\])+\/\w*/y;
const BEFORE_OPERAND = /(?:^|[^\w$.#])(?:return|typeof|case|in|of|delete|void|throw|new|else|do|yield|await|instanceof)$/;
const BEFORE_CONDITION = /(?:^|[^\w$.#])(?:if|while|for|with)\s*$/;

export class Scanner {
  /** @type {number[]} where `import.meta` is, at any depth */
  metas = [];
  #code;
  #inGroup;
  #commentsStart = -1; // of the last run of comments
  #commentsEnd = -1;
  #parenthesis = -1; // where the last group that has ended began

  /** @param {string} code */
  constructor(code) {
    this.#code = code;
    this.#inGroup = code.includes("import.meta") ? IN_GROUP_OR_META : IN_GROUP;
  }

  tokens() {
    const code = this.#code;
    /** @type {Token[]} */
    const tokens = [];
    let startsLine = false;
    for (let end = 0; ; ) {
      NEXT.lastIndex = end;
      const match = NEXT.exec(code);
      if (!match) return tokens;
      const isWord = match[2] !== undefined;
      let text = match[2] ?? match[3];
      const start = end + match[1].length;
      end = start + text.length;
      startsLine ||= match[1].includes("\n") || match[1].includes("\r");
      if (isWord) {
        if (text === "import" && code.startsWith(".meta", end)) this.metas.push(start);
      } else {
        end = Math.max(end, this.#skip(start));
        if (end === this.#commentsEnd) {
          startsLine ||= code.slice(start, end).includes("\n");
          continue;
        }
        if (text === "'") text = '"';
        else if (text === "/" && end > start + 1) text = "/./";
      }
      tokens.push({ text, start, end, isWord, startsLine });
      startsLine = false;
    }
  }

  /**
   * Gives the end of what begins at `start`.
   * @param {number} start
   * @returns {number}
   */
  #skip(start) {
    switch (this.#code[start]) {
      case "(":
      case "[":
      case "{":
        return this.#skipGroup(start);
      case '"':
      case "'":
        return this.#skipString(start);
      case "`":
        return this.#skipTemplate(start);
      case "/":
        return this.#skipSlash(start);
      default:
        return start + 1;
    }
  }

  /** @param {number} start */
  #skipGroup(start) {
    for (let end = start + 1; ; ) {
      this.#inGroup.lastIndex = end;
      const match = this.#inGroup.exec(this.#code);
      if (!match) return this.#code.length;
      const found = match[0];
      if (found === ")" || found === "]" || found === "}") {
        this.#parenthesis = start;
        return match.index + 1;
      }
      if (found.length > 1) this.metas.push(match.index);
      end = this.#skip(match.index);
    }
  }

  /** @param {number} start */
  #skipString(start) {
    const code = this.#code;
    for (let quote = start; ; ) {
      quote = code.indexOf(code[start], quote + 1);
      if (quote < 0) return code.length;
      let escapes = 0;
      while (code[quote - escapes - 1] === "\\") escapes++;
      if (escapes % 2 === 0) return quote + 1;
    }
  }

  /** @param {number} start */
  #skipTemplate(start) {
    for (let end = start + 1; ; ) {
      IN_TEMPLATE.lastIndex = end;
      const match = IN_TEMPLATE.exec(this.#code);
      if (!match) return this.#code.length;
      if (match[0] === "`") return match.index + 1;
      end = match[0][0] === "$" ? this.#skipGroup(match.index + 1) : match.index + 2;
    }
  }

  /** @param {number} start */
  #skipSlash(start) {
    const code = this.#code;
    const before = this.#endOfCodeBefore(start);
    const next = code[start + 1];
    if (next === "/" || next === "*") {
      LINE_END.lastIndex = start;
      const end = next === "/" ? LINE_END.exec(code)?.index : code.indexOf("*/", start + 2) + 2;
      this.#commentsStart = before;
      this.#commentsEnd = end && end > start + 1 ? end : code.length;
      return this.#commentsEnd;
    }
    REGULAR_EXPRESSION.lastIndex = start;
    return this.#takesOperand(before) && REGULAR_EXPRESSION.test(code) ? REGULAR_EXPRESSION.lastIndex : start + 1;
  }

  /** @param {number} position */
  #endOfCodeBefore(position) {
    let end = position;
    while (end > 0 && end !== this.#commentsEnd && this.#code[end - 1].trim() === "") end--;
    return end === this.#commentsEnd ? this.#commentsStart : end;
  }

  /**
   * Reports whether a slash after the code that ends here begins a regular expression.
   * @param {number} end
   */
  #takesOperand(end) {
    const tail = this.#code.slice(Math.max(0, end - 12), end);
    if (tail.endsWith(")")) return BEFORE_CONDITION.test(this.#code.slice(Math.max(0, this.#parenthesis - 12), this.#parenthesis));
    return !/(?:[\w$\]"'`]|[^\0-\x7f]|\+\+|--)$/.test(tail) || BEFORE_OPERAND.test(tail);
  }
}
