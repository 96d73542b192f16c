// Table columns for comparisons of two groups on one metric.

import { createNameColumn, createNumberColumn } from "./components.js";
import { h } from "./dom.js";
import { formatChange } from "./format.js";
import { getUnits } from "./units.js";

export const METRIC_COLUMN = createNameColumn("Metric", (row) => [
  row.metric,
  h("small", `${row.role}, ${row.goal} is better`),
]);

/** Return the columns of both means, the effect and its interval, under the given titles. */
export function createComparisonColumns(controlTitle, treatmentTitle, intervalTitle) {
  return [
    createNumberColumn(controlTitle, (row) =>
      getUnits(row).formatLevel(row.mean_control, [row.mean]),
    ),
    createNumberColumn(treatmentTitle, (row) =>
      getUnits(row).formatLevel(row.mean, [row.mean_control]),
    ),
    createNumberColumn("Effect", (row) => [
      h("b", getUnits(row).formatEffect(row.effect)),
      h("small", row.relative_effect !== null && formatChange(row.relative_effect)),
    ]),
    createNumberColumn(intervalTitle, (row) => getUnits(row).formatInterval(row.ci)),
  ];
}
