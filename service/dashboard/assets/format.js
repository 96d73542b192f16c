// Formats numbers and times. The text is English, so the numbers are too.

export const MISSING = "–";
export const DAY = 86_400;
const TIME_UNITS = [
  ["day", DAY],
  ["hour", 3_600],
  ["minute", 60],
  ["second", 1],
];
const MAX_DIGITS = 8;
const formats = new Map();

function formatWith(options, value) {
  if (!Number.isFinite(value)) return MISSING;
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en-US", options));
  return formats.get(key).format(value).replace("-", "−");
}

/** Format `value` to `digits` significant digits, without rounding its integer part. */
export function formatNumber(value, digits = 3, signDisplay = "negative") {
  const precision = { maximumSignificantDigits: digits, maximumFractionDigits: 0 };
  return formatWith({ ...precision, roundingPriority: "morePrecision", signDisplay }, value);
}

export const formatCount = (value) => formatWith({ maximumFractionDigits: 0 }, value);
export const formatSigned = (value, digits) => formatNumber(value, digits, "exceptZero");
export const formatPercent = (value, digits = 3) =>
  formatWith({ style: "percent", maximumSignificantDigits: digits }, value);
export const formatChange = (value) =>
  formatWith({ style: "percent", maximumFractionDigits: 1, signDisplay: "exceptZero" }, value);

/** Return the fewest significant digits, at least `minDigits`, that distinguish `values`. */
export function countDigits(values, minDigits) {
  const countDistinct = (digits) =>
    new Set(values.filter(Number.isFinite).map((value) => value.toPrecision(digits))).size;
  let digits = minDigits;
  while (countDistinct(digits) < countDistinct(MAX_DIGITS)) digits += 1;
  return digits;
}

/** Format a share of traffic. Only exactly 0 and 1 become 0% and 100%. */
export const formatShare = (value) =>
  value === 0 || value === 1 ? formatPercent(value) : formatProbability(value);

/** Format a probability without rounding it to certainty. */
export function formatProbability(value) {
  if (value < 0.001) return "<0.1%";
  if (value > 0.999) return ">99.9%";
  return formatWith(
    { style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 },
    value,
  );
}

export function formatPValue(value) {
  if (value === null) return MISSING;
  return value < 0.0001 ? "<0.0001" : value.toFixed(4);
}

export const formatQuantity = (count, noun) =>
  `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Return [name, seconds] of the largest time unit that fits twice in `seconds`. */
export const selectTimeUnit = (seconds) =>
  TIME_UNITS.find(([, size]) => seconds >= 2 * size) ?? TIME_UNITS.at(-1);

export function formatDuration(seconds) {
  const [noun, size] = seconds >= 730 * DAY ? ["year", 365.25 * DAY] : selectTimeUnit(seconds);
  return formatQuantity(Math.round(seconds / size), noun);
}

function createDateFormatter(options) {
  const { format } = new Intl.DateTimeFormat("en-GB", options);
  return (timestamp) => format(new Date(timestamp));
}

export const formatTime = createDateFormatter({ timeStyle: "medium" });
export const formatDate = createDateFormatter({ day: "numeric", month: "short" });
export const formatDateTime = createDateFormatter({ dateStyle: "medium", timeStyle: "short" });

/** Capitalise an error message of the service, and end it with a full stop. */
export const formatSentence = (text) =>
  `${text[0].toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;
