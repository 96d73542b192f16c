// Table columns with one small chart in each row, on a shared axis.

import { buildPath, renderCanvas, renderVerticalLine } from "./charts.js";
import { svg } from "./dom.js";
import { createEffectScale, createScale, formatCoordinate } from "./scale.js";

const CURVE_POINT_COUNT = 80;

function createChartColumn(title, xScale, formatTick, renderMarks) {
  const renderTick = (tick) =>
    svg(
      "text",
      { x: formatCoordinate(xScale(tick)), y: 12, "text-anchor": "middle" },
      formatTick(tick),
    );
  const renderAxis = () => svg("svg.axis", { "aria-hidden": "true" }, xScale.ticks.map(renderTick));
  const renderGrid = () => xScale.ticks.map((tick) => renderVerticalLine("grid", xScale(tick)));
  // A phone hides the table's header, so each row has its own axis there.
  const renderCell = (row) => [
    svg("svg.row-chart", { "aria-hidden": "true" }, renderGrid(), renderMarks(row)),
    renderAxis(),
  ];
  return { title, className: "plot", header: [title, renderAxis()], renderCell };
}

/** Return a column of the posterior densities of `arms` in `units`, all with the same height. */
export function createPosteriorColumn(arms, units, getColor) {
  const bounds = arms.flatMap((arm) => computeBounds(arm, 3.5));
  const xScale = createScale(Math.min(...bounds), Math.max(...bounds));
  return createChartColumn("Posterior", xScale, units.formatLevel, (arm) => {
    const [low, high] = computeBounds(arm, 5);
    const values = Array.from(
      { length: CURVE_POINT_COUNT },
      (_, index) => low + ((index + 0.5) * (high - low)) / CURVE_POINT_COUNT,
    );
    const logDensities = values
      .map((value) => value / computeSupport(arm))
      .map((rate) => (arm.alpha - 1) * Math.log(rate) + (arm.beta - 1) * Math.log1p(-rate));
    const peak = Math.max(...logDensities);
    if (!Number.isFinite(peak)) return null;
    const curve = values.map((value, index) => [
      xScale(value),
      6 + 78 * Math.exp(logDensities[index] - peak),
    ]);
    const d = `${buildPath([[xScale(low), 6], ...curve, [xScale(high), 6]])}Z`;
    return renderCanvas(svg(`path.density.${getColor(arm.name)}`, { d }));
  });
}

/** Return the factor from the Beta distribution of `alpha` and `beta` to the metric's units. */
const computeSupport = ({ alpha, beta, posterior_mean: mean }) => (mean * (alpha + beta)) / alpha;

/** Return the range within `deviations` standard deviations of the posterior mean of `arm`. */
function computeBounds(arm, deviations) {
  const { alpha, beta, posterior_mean: mean } = arm;
  const radius = deviations * mean * Math.sqrt(beta / (alpha * (alpha + beta + 1)));
  return [Math.max(mean - radius, 0), Math.min(mean + radius, computeSupport(arm))];
}

/** Return a column of the `effect` and `ci` of `rows`, with lines at zero and `threshold`. */
export function createIntervalColumn(rows, threshold, units, getRowColor) {
  const xScale = createEffectScale(rows, threshold);
  const formatX = (value, openEnd) => formatCoordinate(value === null ? openEnd : xScale(value));
  return createChartColumn("Against control", xScale, units.formatTick, (row) => [
    renderVerticalLine("zero", xScale(0)),
    renderVerticalLine("threshold", xScale(threshold)),
    svg(
      `g.error-bar.${getRowColor(row)}`,
      row.ci &&
        svg("line", {
          x1: formatX(row.ci[0], 0),
          x2: formatX(row.ci[1], 100),
          y1: "50%",
          y2: "50%",
        }),
      row.effect !== null && svg("circle", { cx: formatX(row.effect), cy: "50%", r: 5 }),
    ),
  ]);
}
