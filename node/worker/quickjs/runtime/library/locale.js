// QuickJS has no locales, and its toLocaleString and localeCompare ignore their arguments. These give what Node.js gives
// for en-US in the common cases, and refuse the rest.
import { DATE_OPTIONS, showDate } from "./dates.js";
import { unsupported } from "./kernel.js";

/**
 * @param {any} locales
 * @param {any} options
 * @param {string[]} known are the options that are served
 */
function check(locales, options, known) {
  const locale = [locales].flat()[0];
  if (locale !== undefined && !/^(?:en|en-US|default)$/i.test(locale)) throw unsupported(`locale ${locale}, only en-US`);
  const unknown = Object.keys(options ?? {}).find((key) => !known.includes(key) && options[key] !== undefined);
  if (unknown) throw unsupported(`Intl, which the option ${unknown} needs`);
}

/**
 * Rounds the digits that the number prints as, half away from zero. toFixed would round 1.005 down.
 * @param {number} size is not negative
 * @param {number} places
 */
function digitsOf(size, places) {
  const [mantissa, exponent] = size.toExponential().split("e");
  const digits = mantissa.replace(".", "");
  const kept = Number(exponent) + 1 + places;
  const rounded = kept < 0 ? 0n : BigInt(digits.padEnd(kept, "0").slice(0, kept)) + (digits[kept] >= "5" ? 1n : 0n);
  return `${rounded}`.padStart(places + 1, "0");
}

/** @param {string} digits */
const grouped = (digits) => digits.replace(/\B(?=(?:\d{3})+$)/g, ",");

/** @type {(number: number, locales: unknown, options: any) => string} */
function formatNumber(number, locales, options) {
  const isDollars = options?.style === "currency" && options.currency === "USD";
  check(locales, options, ["minimumFractionDigits", "maximumFractionDigits", "useGrouping", ...(isDollars ? ["style", "currency"] : [])]);
  const sign = (number < 0 || Object.is(number, -0) ? "-" : "") + (isDollars ? "$" : "");
  if (!Number.isFinite(number)) return sign + (Number.isNaN(number) ? "NaN" : "∞");
  const least = options?.minimumFractionDigits ?? Math.min(isDollars ? 2 : 0, options?.maximumFractionDigits ?? 2);
  const most = options?.maximumFractionDigits ?? Math.max(least, isDollars ? 2 : 3);
  if (!(least >= 0 && least <= most && most <= 100)) throw new RangeError("The numbers of fraction digits are out of range");
  const digits = digitsOf(Math.abs(number), most);
  const whole = digits.slice(0, digits.length - most);
  const fraction = digits.slice(whole.length).replace(/0+$/, "").padEnd(least, "0");
  return sign + (options?.useGrouping === false ? whole : grouped(whole)) + (fraction ? `.${fraction}` : "");
}

/** @type {(date: Date, locales: unknown, options: any, usual: "day" | "time" | "both") => string} */
function formatDate(date, locales, options, usual) {
  check(locales, options, [...DATE_OPTIONS, ...(options?.timeZone === "UTC" ? ["timeZone"] : [])]);
  return Number.isNaN(Date.prototype.getTime.call(date)) ? "Invalid Date" : showDate(date, options, usual);
}

// ASCII's other characters, in the order that Unicode's collation gives them. All come before the digits.
const PUNCTUATION = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$";
/** @type {Record<string, string>} Latin letters that Unicode does not take apart */
const LIGATURES = { ß: "ss", æ: "ae", œ: "oe", ø: "o", đ: "d", ð: "d", ł: "l", ı: "i" };

/** @type {(text: string, numeric: boolean) => string} */
function lettersOf(text, numeric) {
  const letters = text.toLowerCase().replace(/[^a-z0-9]/g, (other) => {
    const rank = PUNCTUATION.indexOf(other);
    return rank >= 0 ? String.fromCharCode(rank + 1) : other >= "\u0300" && other <= "\u036f" ? "" : (LIGATURES[other] ?? other);
  });
  return numeric ? letters.replace(/\d+/g, (digits) => digits.padStart(32, "0")) : letters;
}

/** @type {(a: string, b: string) => number} */
const order = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

/**
 * Gives the order of two texts that first differ in a digit or an ASCII letter, and else 0.
 * @type {(a: string, b: string) => number}
 */
function byFirstDifference(a, b) {
  let i = 0;
  while (i < a.length && a[i] === b[i]) i++;
  const first = rankOf(a.charCodeAt(i));
  const second = rankOf(b.charCodeAt(i));
  return first && second ? Math.sign(first - second) : 0;
}

/** @param {number} code is NaN at a text's end, which comes before all else */
function rankOf(code) {
  if ((code >= 48 && code <= 57) || (code >= 97 && code <= 122)) return code;
  return code >= 65 && code <= 90 ? code + 32 : Number(Number.isNaN(code));
}

/**
 * Letters count first, then accents, and then case, with small letters before capitals.
 * @type {(a: string, b: string, options: any) => number}
 */
function collate(a, b, options) {
  const { numeric = false, sensitivity = "variant" } = options ?? {};
  const byLetters = order(lettersOf(a, numeric), lettersOf(b, numeric));
  if (byLetters) return byLetters;
  /** @param {string} text */
  const accents = (text) => (numeric ? text.replace(/\d/g, "") : text).toLowerCase();
  /** @param {string} text */
  const cases = (text) => text.replace(/\P{Cased}/gu, "").replace(/./gu, (letter) => (letter === letter.toLowerCase() ? "0" : "1"));
  const byAccents = sensitivity === "variant" || sensitivity === "accent" ? order(accents(a), accents(b)) : 0;
  return byAccents || (sensitivity === "variant" || sensitivity === "case" ? order(cases(a), cases(b)) : 0);
}

/** @type {(prototype: object, methods: ThisType<any> & object) => void} */
function replace(prototype, methods) {
  for (const [name, value] of Object.entries(methods))
    Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
}

export function replaceLocaleMethods() {
  replace(Number.prototype, {
    toLocaleString(/** @type {any[]} */ ...given) {
      return formatNumber(Number.prototype.valueOf.call(this), given[0], given[1]);
    },
  });
  replace(BigInt.prototype, {
    toLocaleString(/** @type {any[]} */ ...given) {
      check(given[0], given[1], []);
      return grouped(BigInt.prototype.toString.call(this));
    },
  });
  replace(Date.prototype, {
    toLocaleString(/** @type {any[]} */ ...given) {
      return formatDate(this, given[0], given[1], "both");
    },
    toLocaleDateString(/** @type {any[]} */ ...given) {
      return formatDate(this, given[0], given[1], "day");
    },
    toLocaleTimeString(/** @type {any[]} */ ...given) {
      return formatDate(this, given[0], given[1], "time");
    },
  });
  replace(String.prototype, {
    localeCompare(/** @type {unknown} */ other, /** @type {any[]} */ ...given) {
      const quick = given.length === 0 && typeof this === "string" && typeof other === "string" ? byFirstDifference(this, other) : 0;
      if (quick) return quick;
      const text = String.prototype.normalize.call(this, "NFD");
      if (given.length > 0) check(given[0], given[1], ["numeric", "sensitivity"]);
      return collate(text, `${other}`.normalize("NFD"), given[1]);
    },
  });
}
