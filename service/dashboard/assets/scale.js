// Maps values to percentages of a chart's width or height, so that no chart needs measuring.

/** Return a function that is 0 at `low` and 100 at `high`, with about `tickCount` round `ticks`. */
export function createScale(low, high, tickCount = 5) {
  const range = high - low || 1;
  const minStep = range / tickCount;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step =
    magnitude * [1, 2, 2.5, 5, 10].find((factor) => factor * magnitude >= minStep * 0.999);
  const first = Math.ceil(low / step);
  const length = Math.floor((low + range) / step + 1e-9) - first + 1;
  const ticks = Array.from({ length }, (_, index) => (first + index) * step);
  return Object.assign((value) => (100 * (value - low)) / range, { ticks });
}

/** Return a padded scale that contains zero, `threshold`, and each of `rows`' `effect` and `ci`. */
export function createEffectScale(rows, threshold) {
  const values = [
    0,
    threshold,
    ...rows.flatMap(({ effect, ci }) => [effect, ...(ci ?? [])]),
  ].filter(Number.isFinite);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const padding = 0.08 * (high - low) || 0.01;
  return createScale(low - padding, high + padding);
}

export const formatCoordinate = (percentage) => `${percentage.toFixed(2)}%`;
