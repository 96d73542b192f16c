// The holdout: what the served units gained over those that kept the first control.

import { renderEffectChart } from "./charts.js";
import { createComparisonColumns, METRIC_COLUMN } from "./comparisons.js";
import { renderCard, renderSectionTitle, renderTable } from "./components.js";
import { h } from "./dom.js";
import { formatCount, formatDate, formatPercent } from "./format.js";
import { getUnits } from "./units.js";

function summarizeGain({ metric, goal, effect, ci }) {
  if (!ci || effect === null) return `There is too little data on ${metric} to compare the groups.`;
  const direction = effect > 0 === (goal === "higher") ? "better than" : "worse than";
  const finding = ci[0] > 0 || ci[1] < 0 ? direction : "not yet shown to differ from";
  return `On ${metric}, the served units are ${finding} the holdout.`;
}

/** Return the section of the holdout report `holdout`. */
export function renderHoldout(holdout) {
  const { comparisons, weeks, units: unitCounts } = holdout;
  const [primary] = comparisons;
  const help = [
    `${formatPercent(holdout.holdout_share)} of units keep ${holdout.holdout_arms.join(", ")} in every phase and round. `,
    `${formatCount(unitCounts.holdout)} of them are compared with ${formatCount(unitCounts.served)} served units. The intervals are always valid.`,
  ];
  const columns = [METRIC_COLUMN, ...createComparisonColumns("Holdout", "Served", "Interval")];
  const effects = weeks.map(({ week, started_at: startedAt, comparisons }) => ({
    ...comparisons[0],
    name: `Week ${week}, from ${formatDate(startedAt)}`,
    tick: week,
  }));
  const label = "Gain by week";
  return h(
    "section.stack",
    renderSectionTitle("Holdout", help),
    h(
      "div.columns",
      renderCard("Gain to date", summarizeGain(primary), renderTable(columns, comparisons)),
      effects.some(({ effect }) => effect !== null) &&
        h(
          "div.stack.narrow",
          renderCard(
            label,
            `Served minus holdout on ${primary.metric}; ${primary.goal} is better. The latest week may be incomplete.`,
            renderEffectChart({ label, effects, units: getUnits(primary), color: "c1" }),
          ),
        ),
    ),
  );
}
