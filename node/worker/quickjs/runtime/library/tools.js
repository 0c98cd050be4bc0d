// The functions that stand for a client's tools.

// Cells may replace these.
const { defineProperties } = Object;
const { parse } = JSON;

/** Has the tool's name, and as `code` and `detail` the name and message of the error. */
export class ToolError extends Error {
  /**
   * @param {string} tool
   * @param {string} code
   * @param {string} detail
   */
  constructor(tool, code, detail) {
    super(`${tool}: ${code}: ${detail}`);
    defineProperties(this, { tool: { value: tool }, code: { value: code }, detail: { value: detail } });
  }
}
ToolError.prototype.name = "ToolError";

/** @type {Library["newTool"]} */
export function newTool(name, description, call) {
  /** @param {unknown[]} positional */
  const tool = (...positional) =>
    new Promise((resolve, reject) => {
      call(positional, (error, json) => {
        if (error) return reject(new ToolError(name, error.name, error.message));
        try {
          resolve(json ? parse(`${json}`) : null);
        } catch (cause) {
          reject(new ToolError(name, "TypeError", `the tool has run, but its result cannot be read: ${cause}`));
        }
      });
    });
  return defineProperties(tool, { name: { value: name }, description: { value: description, enumerable: true } });
}
