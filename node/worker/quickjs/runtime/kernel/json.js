// Makes JSON of a cell's values.

const { toString: tagOf } = Object.prototype;
const KINDS = new Set(["Object", "Array", "String", "Number", "Boolean"].map((kind) => `[object ${kind}]`));

/**
 * Throws for what JSON.stringify would drop or change without a word, and gives undefined for a text of more than
 * `limit` characters.
 * @param {unknown} root
 * @param {number} limit
 */
export function toJSON(root, limit) {
  let least = 0; // of the characters so far
  try {
    const json = JSON.stringify(root, (_, value) => {
      const kind = typeof value;
      if (value !== undefined) least += kind === "string" ? value.length + 3 : 2;
      if (least > limit + 1) throw new RangeError("it is too long");
      if (kind === "object") {
        if (value !== null && !KINDS.has(tagOf.call(value)))
          throw new TypeError(`it has a value of type ${tagOf.call(value).slice(8, -1)}`);
      } else if (kind === "number") {
        if (!Number.isFinite(value)) throw new TypeError(`it has the number ${value}`);
      } else if (kind === "function" || kind === "symbol" || kind === "bigint") {
        throw new TypeError(`it has a ${kind}`);
      }
      return value;
    });
    return json.length > limit ? undefined : json;
  } catch (error) {
    if (least > limit + 1) return undefined;
    throw error;
  }
}
