// A metric's display units: percent and percentage points for a rate, where the API has fractions.

import { countDigits, formatNumber, formatPercent, formatSigned, MISSING } from "./format.js";

const POINTS = "\u00a0pp";

export const getPrimaryMetric = (metrics) => metrics.find(({ role }) => role === "primary");
export const getOptimizedMetric = (state) =>
  state.metrics.find(({ name }) => name === state.optimize);

/** Return the formatters of a metric of `kind`. */
export function getUnits({ kind }) {
  const isRate = kind === "binary" || kind === "coverage";
  const [scale, suffix] = isRate ? [100, POINTS] : [1, ""];
  const formatTick = (value, digits) => formatSigned(scale * (value ?? NaN), digits);
  return {
    isRate,
    scale,
    formatTick,
    /** Format the mean `value` with enough digits to distinguish it from `peers`. */
    formatLevel: (value, peers = []) =>
      (isRate ? formatPercent : formatNumber)(
        value,
        countDigits([value, ...peers], isRate ? 3 : 4),
      ),
    formatMagnitude: (value, digits) => formatNumber(scale * value, digits) + suffix,
    formatEffect: (value, digits) =>
      value === null ? MISSING : formatTick(value, digits) + suffix,
    formatInterval(interval) {
      const [low, high] = interval ?? [null, null];
      if (low === null) return high === null ? MISSING : `at most ${formatTick(high)}`;
      if (high === null) return `at least ${formatTick(low)}`;
      const digits = countDigits(interval, 3);
      return `${formatTick(low, digits)} to ${formatTick(high, digits)}`;
    },
  };
}
