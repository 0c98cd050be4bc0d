// Joins the arguments of console.log, as util.format does.
import { inspect } from "./inspect.js";

/** @type {Record<string, (value: any) => string>} */
const CONVERSIONS = {
  s: (value) =>
    typeof value === "string" || typeof value === "function" || hasOwnText(value) ? String(value) : inspect(value, { depth: 0 }),
  d: (value) => numeric(value, Number),
  i: (value) => numeric(value, Number.parseInt),
  f: (value) => inspect(typeof value === "symbol" ? Number.NaN : Number.parseFloat(value)),
  j: (value) => {
    try {
      return `${JSON.stringify(value)}`;
    } catch (error) {
      if (/circular/.test(`${error}`)) return "[Circular]";
      throw error;
    }
  },
  o: (value) => inspect(value, { depth: 4 }),
  O: (value) => inspect(value),
  c: () => "",
};

/**
 * @param {any} value
 * @param {(value: any) => number} convert
 */
const numeric = (value, convert) => inspect(typeof value === "bigint" ? value : typeof value === "symbol" ? Number.NaN : convert(value));

/** @param {any} value */
const hasOwnText = (value) =>
  typeof value === "object" &&
  typeof value?.toString === "function" &&
  !Function.prototype.toString.call(value.toString).includes("[native code]");

/** @param {ArrayLike<unknown>} values */
export function format(values) {
  const first = values[0];
  let text = "";
  let next = 0;
  if (typeof first === "string" && values.length > 1 && first.includes("%")) {
    next = 1;
    text = first.replace(/%([sdifjoOc%])/g, (whole, letter) => {
      if (letter === "%") return "%";
      return next < values.length ? CONVERSIONS[letter](values[next++]) : whole;
    });
  }
  for (; next < values.length; next++) {
    const value = values[next];
    text += (next > 0 ? " " : "") + (typeof value === "string" ? value : inspect(value));
  }
  return text;
}
