// One challenger's effect on the primary metric by enrolment period, by exposure and by segment.

import { renderEffectChart } from "./charts.js";
import {
  createNameColumn,
  createNumberColumn,
  renderBadge,
  renderCard,
  renderNotice,
  renderTable,
} from "./components.js";
import { h } from "./dom.js";
import {
  DAY,
  formatChange,
  formatCount,
  formatNumber,
  formatPercent,
  formatQuantity,
  MISSING,
  selectTimeUnit,
} from "./format.js";
import { createIntervalColumn } from "./row_charts.js";

const MAX_EXPANDED_VALUES = 12;
const EXPLORE_SEGMENT = "seen_in_explore";
const RELATIVE_UNITS = {
  formatTick: formatPercent,
  formatEffect: formatChange,
  formatInterval: (interval) => interval?.map(formatChange).join(" to ") ?? MISSING,
};

const findNovelty = ({ report, arm }) => report.novelty.find((novelty) => novelty.arm === arm);

/** Return the effect by enrolment period, labelled by time if the round has its `progress`. */
export function renderEffectByPeriod(context) {
  const {
    round: { progress },
    arm,
    threshold,
    units,
    getColor,
  } = context;
  const novelty = findNovelty(context);
  if (!novelty || novelty.by_period.length < 2) return null;
  const getEnd = ({ period }) =>
    progress ? (progress.period_ends[period] ?? progress.elapsed_seconds) : period + 1;
  const [noun, size] = progress ? selectTimeUnit(getEnd(novelty.by_period.at(-1))) : ["period", 1];
  const effects = novelty.by_period.map((row) => {
    const tick = formatNumber(getEnd(row) / size);
    return { ...row, tick, name: `Up to ${noun} ${tick}` };
  });
  const label = noun === "day" ? "Effect by day" : "Effect over time";
  const { steady_state: steadyState, steady_state_basis: basis } = novelty;
  return renderCard(
    label,
    `By when units enrolled, in ${noun}s from the start. A gain that fades may be novelty.`,
    renderEffectChart({ label, effects, threshold, units, color: getColor(arm) }),
    steadyState?.ci &&
      h(
        "p.help",
        `What lasts: ${units.formatEffect(steadyState.effect)} (${units.formatInterval(steadyState.ci)}), from ${basis}.`,
      ),
  );
}

/** Return the effect by time since enrolment. It is relative, because the steps differ in length. */
export function renderEffectByExposure(context) {
  const novelty = findNovelty(context);
  if (!novelty || novelty.by_exposure.filter((step) => step.relative_effect !== null).length < 2)
    return null;
  const [noun, size] = selectTimeUnit(DAY * novelty.by_exposure.at(-1).end_days);
  const effects = novelty.by_exposure.map((step) => {
    const tick = [step.start_days, step.end_days]
      .map((days) => formatNumber((DAY * days) / size))
      .join("–");
    return {
      effect: step.relative_effect,
      ci: step.relative_ci,
      tick,
      name: `${tick} ${noun}s after enrolling`,
    };
  });
  const label = `Effect by ${noun}s of exposure`;
  return renderCard(
    label,
    "Relative to control, as the same units keep their arm. The headline effect is the first step's.",
    renderEffectChart({
      label,
      effects,
      units: RELATIVE_UNITS,
      color: context.getColor(context.arm),
    }),
    novelty.fades_with_exposure &&
      renderNotice("warn", null, "The gain is not seen to last beyond the first window."),
  );
}

export function renderSegments(context) {
  const segments = context.report.segments.filter(({ arm }) => arm === context.arm);
  return h(
    "div.stack",
    segments.map((segment) => renderSegment(context, segment)),
  );
}

function renderSegment(
  { arm, threshold, units, getColor },
  { segment, effects, simpson_reversal: isReversed },
) {
  const columns = [
    createNameColumn("Value", (row) => [
      h("bdi", row.value ?? "Not given"),
      row.carries_effect && renderBadge("warn", "carries the effect"),
      h("small", row.reason),
    ]),
    createIntervalColumn(effects, threshold, units, () => getColor(arm)),
    createNumberColumn("Units", (row) => formatCount(row.n + row.n_control)),
    createNumberColumn("Effect", (row) => h("b", units.formatEffect(row.effect))),
    createNumberColumn("Interval", (row) => units.formatInterval(row.ci)),
  ];
  const table = renderTable(columns, effects);
  return renderCard(
    segment === EXPLORE_SEGMENT
      ? "Effect by whether a unit was seen in explore"
      : `Effect by ${segment}`,
    isReversed &&
      "Every value points one way and the total the other: the arms hold different mixes.",
    effects.length > MAX_EXPANDED_VALUES
      ? h("details", h("summary", formatQuantity(effects.length, "value")), table)
      : table,
  );
}
