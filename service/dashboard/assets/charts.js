// Charts with two axes. Coordinates are percentages, so they follow the width of the page.

import { renderArmName } from "./components.js";
import { h, requestRender, svg } from "./dom.js";
import { DAY, formatDate, formatDateTime, formatTime } from "./format.js";
import { createEffectScale, createScale, formatCoordinate } from "./scale.js";

const MAX_X_LABELS = 7;
const KEY_STEPS = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  Home: -Infinity,
  End: Infinity,
};

let cursor = null; // {label, index} of the one point whose readout is shown

/** Return a canvas on which `paths` run from 0 to 100 on both axes, whatever its aspect ratio. */
export const renderCanvas = (...paths) =>
  svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, paths);
export const buildPath = (points) =>
  `M${points.map(([x, y]) => `${x.toFixed(2)},${(100 - y).toFixed(2)}`).join("L")}`;

function renderHorizontalLine(className, y) {
  return svg(`line.${className}`, {
    x2: "100%",
    y1: formatCoordinate(100 - y),
    y2: formatCoordinate(100 - y),
  });
}

export function renderVerticalLine(className, x) {
  return svg(`line.${className}`, { x1: formatCoordinate(x), x2: formatCoordinate(x), y2: "100%" });
}

/** Return the handlers that move the cursor of the chart `label` among the points at `xs`. */
function createCursorHandlers(label, xs, index) {
  function setCursor(next) {
    if (next === (cursor?.label === label ? cursor.index : null)) return;
    cursor = next === null ? null : { label, index: next };
    requestRender();
  }

  function selectNearestPoint({ clientX, currentTarget }) {
    const { left, width } = currentTarget.firstChild.getBoundingClientRect();
    const distances = xs.map((x) => Math.abs(x - (100 * (clientX - left)) / width));
    setCursor(distances.indexOf(Math.min(...distances)));
  }

  return {
    onpointerdown: selectNearestPoint,
    onpointermove: selectNearestPoint,
    onpointerleave: ({ pointerType }) => void (pointerType === "mouse" && setCursor(null)),
    onfocus: () => setCursor(index),
    // Deferred, because a render that removes the focused chart also fires this event.
    onblur: () => queueMicrotask(() => setCursor(null)),
    onkeydown(event) {
      if (!KEY_STEPS[event.key]) return;
      event.preventDefault();
      setCursor(Math.min(Math.max(index + KEY_STEPS[event.key], 0), xs.length - 1));
    },
  };
}

/** Return the axes around `marks`. `describePoint(index)` gives the lines of a point's readout. */
function renderChart({ label, xs, xLabels, yScale, formatTick, describePoint }, ...marks) {
  const isActive = cursor?.label === label;
  const index = Math.min(isActive ? cursor.index : Infinity, xs.length - 1);
  const lines = describePoint(index);
  return h(
    "div.chart",
    {
      role: "slider",
      tabindex: 0,
      "aria-label": label,
      "aria-valuemin": 0,
      "aria-valuemax": xs.length - 1,
      "aria-valuenow": index,
      "aria-valuetext": lines.join(", "),
      ...createCursorHandlers(label, xs, index),
    },
    svg(
      "svg",
      yScale.ticks.map((tick) => [
        renderHorizontalLine("grid", yScale(tick)),
        svg("text.y", { x: -8, y: formatCoordinate(100 - yScale(tick)) }, formatTick(tick)),
      ]),
      xLabels.map(([x, text, anchor]) =>
        svg("text", { x: formatCoordinate(x), y: "100%", dy: 18, "text-anchor": anchor }, text),
      ),
      marks,
      isActive && renderVerticalLine("cursor", xs[index]),
    ),
    isActive &&
      h(
        `div.readout.${xs[index] > 50 ? "left" : "right"}`,
        lines.map((line) => h("div", line)),
      ),
  );
}

/** Return a chart of `series`, each {name, color, values}, over `times` and from 0 to `max`. */
export function renderTimeChart({
  label,
  times,
  series,
  max,
  formatValue,
  formatTick = formatValue,
  isStacked = false,
}) {
  const [first, last] = [times[0], times.at(-1)];
  const [xs, yScale] = [times.map(createScale(first, last)), createScale(0, max, 4)];
  const seconds = (last - first) / 1000;
  const formatTimestamp = seconds > DAY / 2 ? formatDateTime : formatTime;
  const formatXLabel = seconds > 2 * DAY ? formatDate : formatTimestamp;
  const stackHeights = xs.map(() => 0);

  function renderLine({ color, values }) {
    return svg(`path.line.${color}`, {
      d: buildPath(values.map((value, index) => [xs[index], yScale(value)])),
    });
  }

  function renderBand({ color, values }) {
    const lower = xs.map((x, index) => [x, yScale(stackHeights[index])]);
    const upper = xs.map((x, index) => [x, yScale((stackHeights[index] += values[index]))]);
    return svg(`path.band.${color}`, { d: `${buildPath([...upper, ...lower.reverse()])}Z` });
  }

  const describePoint = (index) => [
    formatTimestamp(times[index]),
    ...series.map(({ name, values }) => `${name}: ${formatValue(values[index])}`),
  ];
  const xLabels = [
    [0, formatXLabel(first), "start"],
    [100, formatXLabel(last), "end"],
  ];
  const renderLegendItem = ({ name, color, values }) =>
    h("li", renderArmName(name, color), h("b", formatValue(values.at(-1))));
  return [
    renderChart(
      { label, xs, xLabels, yScale, formatTick, describePoint },
      renderCanvas(series.map(isStacked ? renderBand : renderLine)),
    ),
    h("ul.legend", series.map(renderLegendItem)),
  ];
}

/** Return a chart of `effects`, each {name, tick, effect, ci}, with lines at zero and `threshold`. */
export function renderEffectChart({ label, effects, threshold, units, color }) {
  const yScale = createEffectScale(effects, threshold);
  const xs = effects.map((_, index) => (100 * (index + 0.5)) / effects.length);
  const labelStride = Math.ceil(effects.length / MAX_X_LABELS);
  const xLabels = effects
    .map(({ tick }, index) => [xs[index], tick, "middle"])
    .filter((_, index) => index % labelStride === 0);
  const formatY = (value, openEnd) =>
    formatCoordinate(value === null ? openEnd : 100 - yScale(value));

  function renderErrorBar({ effect, ci }, index) {
    const x = formatCoordinate(xs[index]);
    return svg(
      `g.error-bar.${color}`,
      ci && svg("line", { x1: x, x2: x, y1: formatY(ci[0], 100), y2: formatY(ci[1], 0) }),
      effect !== null && svg("circle", { cx: x, cy: formatY(effect), r: 3.5 }),
    );
  }

  function describePoint(index) {
    const { name, effect, ci } = effects[index];
    return [name, `${units.formatEffect(effect)} (${units.formatInterval(ci)})`];
  }

  return renderChart(
    { label, xs, xLabels, yScale, formatTick: units.formatTick, describePoint },
    renderHorizontalLine("zero", yScale(0)),
    threshold !== undefined && renderHorizontalLine("threshold", yScale(threshold)),
    effects.map(renderErrorBar),
  );
}
