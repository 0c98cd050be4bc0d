// Lays out the entries of an object on one line, in columns, or one to a line, where Node.js would.

const COMPACT = 3;

/**
 * @typedef {object} Place
 * @property {number} indent
 * @property {number} width
 * @property {boolean} mayJoin is false for an object that has three levels of others in it
 */

/**
 * @param {string} opening ends in its bracket
 * @param {string[]} entries
 * @param {string} closing
 * @param {Place} place
 */
export function enclose(opening, entries, closing, { indent, width, mayJoin }) {
  if (entries.length === 0) return opening + closing;
  if (mayJoin) {
    const line = entries.join(", ");
    if (line.length + 2 + indent + opening.length + 10 <= width && !line.includes("\n") && !opening.includes("\n")) {
      return `${opening} ${line} ${closing}`;
    }
  }
  const margin = `\n${" ".repeat(indent)}`;
  return `${opening}${margin}  ${entries.join(`,${margin}  `)}${margin}${closing}`;
}

/**
 * Gives the rows of a list of short items, or undefined if it should not be in columns.
 * @param {string[]} items
 * @param {Place} place
 * @param {boolean} alignsRight
 * @param {number} others counts the entries that follow the items
 */
export function inColumns(items, { indent, width }, alignsRight, others) {
  const count = items.length + others;
  let total = 0;
  let longest = 0;
  for (const { length } of items) {
    total += length + 2;
    if (length > longest) longest = length;
  }
  const cell = longest + 2;
  if (cell * 3 + indent >= width || (total / cell <= 5 && longest > 6)) return undefined;
  // The aim is a square, where a character is 2.5 times as high as it is wide.
  const typical = Math.max(cell - 3 - Math.sqrt(cell - total / count), 1);
  const square = Math.round(Math.sqrt(2.5 * typical * items.length) / typical);
  const columns = Math.min(square, Math.floor((width - indent) / cell), COMPACT * 4);
  if (columns <= 1) return undefined;

  const widths = new Array(columns).fill(0);
  items.forEach(({ length }, i) => {
    widths[i % columns] = Math.max(widths[i % columns], length);
  });
  const rows = [];
  for (let start = 0; start < items.length; start += columns) {
    const row = items.slice(start, start + columns);
    const last = row.length - 1;
    const padded = alignsRight
      ? row.map((item, i) => item.padStart(widths[i]) + (i < last ? ", " : ""))
      : row.map((item, i) => (i < last ? `${item}, `.padEnd(widths[i] + 2) : item));
    rows.push(padded.join(""));
  }
  return rows;
}
