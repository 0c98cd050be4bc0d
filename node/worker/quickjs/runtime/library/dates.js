// Shows a date's fields as en-US does.
import { unsupported } from "./kernel.js";

const DAY_FIELDS = ["weekday", "year", "month", "day"];
const TIME_FIELDS = ["hour", "minute", "second"];
export const DATE_OPTIONS = [...DAY_FIELDS, ...TIME_FIELDS, "hour12"];

const WEEKDAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday";
const MONTHS = "January February March April May June July August September October November December";
// The fields that can be shown together, by their first letters. Intl has a pattern of its own for each of the others.
const DAYS = ["", "w", "y", "m", "d", "ym", "md", "ymd", "wmd", "wymd"];
const TIMES = ["", "h", "hm", "hms"];

/** @type {(number: number, style: string | undefined) => string} */
function digits(number, style) {
  if (style === "2-digit") return `${number % 100}`.padStart(2, "0");
  if (style === "numeric" || style === undefined) return style ? `${number}` : "";
  throw unsupported(`Intl, which the style ${style} needs`);
}

/** @type {(names: string, index: number, style: string | undefined) => string} */
function nameOf(names, index, style) {
  const name = names.split(" ")[index];
  return style === "long" ? name : style === "short" ? name.slice(0, 3) : style === "narrow" ? name[0] : "";
}

/** @type {(separator: string, ...parts: string[]) => string} */
const join = (separator, ...parts) => parts.filter(Boolean).join(separator);

/** @type {(date: Date, fields: any) => string} */
function dayOf(date, { weekday, year, month, day }) {
  const name = nameOf(MONTHS, date.getMonth(), month);
  const [dayText, yearText] = [digits(date.getDate(), day), digits(date.getFullYear(), year)];
  const text = name
    ? join(day ? ", " : " ", join(" ", name, dayText), yearText)
    : join("/", digits(date.getMonth() + 1, month), dayText, yearText);
  return join(", ", nameOf(WEEKDAYS, date.getDay(), weekday), text);
}

/** @type {(date: Date, fields: any) => string} */
function timeOf(date, { hour, minute, second, hour12 = true }) {
  if (!hour) return "";
  const hours = date.getHours();
  const text = join(
    ":",
    hour12 ? digits(hours % 12 || 12, hour) : digits(hours, "2-digit"),
    digits(date.getMinutes(), minute && "2-digit"),
    digits(date.getSeconds(), second && "2-digit"),
  );
  return hour12 ? `${text} ${hours < 12 ? "AM" : "PM"}` : text;
}

/**
 * @param {Date} date
 * @param {any} options
 * @param {"day" | "time" | "both"} usual is what is shown if the options name none of its fields
 */
export function showDate(date, options, usual) {
  const fields = { ...options };
  /** @param {string[]} names */
  const given = (names) => names.map((name) => (fields[name] ? name[0] : "")).join("");
  const needed = [...(usual === "time" ? [] : DAY_FIELDS), ...(usual === "day" ? [] : TIME_FIELDS)];
  if (!given(needed)) for (const name of needed) fields[name] = name === "weekday" ? undefined : "numeric";
  const [days, times] = [given(DAY_FIELDS), given(TIME_FIELDS)];
  if (!DAYS.includes(days) || !TIMES.includes(times) || (days === "w" && times)) throw unsupported("Intl, which these options need");
  return join(fields.month === "long" ? " at " : ", ", dayOf(date, fields), timeOf(date, fields));
}
