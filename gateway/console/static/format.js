// Numbers, sizes and times as people read them.

let skewMs = 0;

/**
 * Makes now() follow the gateway's clock.
 * @param {string} time
 */
export function setClock(time) {
  skewMs = Date.parse(time) - Date.now();
}

export const now = () => Date.now() + skewMs;

/** Stands for a figure that is not known. */
export const UNKNOWN = "–";

/** @param {number} n */
export const count = (n) => n.toLocaleString("en");

/** @param {number} n */
export const figure = (n) => n.toLocaleString("en", { maximumFractionDigits: n >= 100 ? 0 : n >= 1 ? 1 : 2 });

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return n === 0 ? "0" : `${figure(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} n */
export const mebibytes = (n) => bytes(n * 2 ** 20);

/** @param {number} ms */
export const milliseconds = (ms) => (ms >= 1000 ? seconds(ms / 1000) : `${figure(ms)} ms`);

/** @param {number} s */
export const seconds = (s) => `${figure(s)} s`;

/** @param {number} s */
export function duration(s) {
  if (s < 90) return `${Math.round(s)} s`;
  if (s < 90 * 60) return `${Math.round(s / 60)} min`;
  return s < 48 * 3600 ? `${Math.round(s / 3600)} h` : `${Math.round(s / 86400)} days`;
}

/** @param {string} time */
export function relative(time) {
  const s = (now() - Date.parse(time)) / 1000;
  if (Math.abs(s) < 1) return "now";
  return s > 0 ? `${duration(s)} ago` : `in ${duration(-s)}`;
}

/** @param {number} unix */
export const clock = (unix) => new Date(unix * 1000).toLocaleTimeString("en-GB");

/**
 * @param {number} n
 * @param {string} one
 * @param {string} many
 */
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

/** @param {string} text one of the gateway's messages */
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;

/**
 * Is visible, for text of many lines. It keeps their breaks and tabs.
 * @param {string} text
 */
export const visibleLines = (text) => text.replace(/[^\n\t]+/g, visible);

/**
 * Spells out the characters that would hide, or reorder the text around them.
 * @param {string} text
 */
export const visible = (text) =>
  text.replace(
    /[\p{Cc}\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/gu,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
