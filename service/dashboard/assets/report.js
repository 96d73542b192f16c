// The report of a test: its progress, its effects and its running means.

import { renderEffectByExposure, renderEffectByPeriod, renderSegments } from "./breakdowns.js";
import { createComparisonColumns, METRIC_COLUMN } from "./comparisons.js";
import {
  createNameColumn,
  createNumberColumn,
  renderArmName,
  renderCard,
  renderMeter,
  renderTable,
} from "./components.js";
import { h, requestRender } from "./dom.js";
import { renderSelect } from "./fields.js";
import {
  DAY,
  formatCount,
  formatDateTime,
  formatDuration,
  formatPercent,
  formatPValue,
} from "./format.js";
import { OTHER_COLOR } from "./palette.js";
import { parseRoute, updateQuery } from "./router.js";
import { createIntervalColumn } from "./row_charts.js";
import { getPrimaryMetric, getUnits } from "./units.js";
import { isSlate } from "./variants.js";
import { renderCriteria, renderGuardrails, renderVerdict } from "./verdict.js";

const MAX_FORECAST_DAYS = 3_650;
const PAUSE_NOTE = /^The test (was|has been) paused/; // the progress card lists pauses in local time

function selectChallenger({ target }) {
  updateQuery({ challenger: target.value });
  requestRender();
}

/** Return the report in `data`. `round` is the state, or a past round, which has no `progress`. */
export function renderReport(
  { state, report, metrics, summary, pastRound, convertSentence },
  round,
  getColor,
) {
  const { plan } = round;
  const challengers = Object.keys(plan.weights).filter((name) => name !== report.control);
  const arm = [
    parseRoute().query.get("challenger"),
    report.winner,
    plan.winner,
    challengers[0],
  ].find((name) => challengers.includes(name));
  const primary = getPrimaryMetric(metrics);
  const primaryRows = report.comparisons.filter(({ role }) => role === "primary");
  const hasEffects = primaryRows.some(({ effect }) => effect !== null);
  const context = {
    round,
    report,
    metrics,
    arm,
    primary,
    primaryRows,
    getColor,
    convertSentence,
    renderVariantName: (name) =>
      renderArmName(
        isSlate(state) && name === report.control ? "control slate" : name,
        getColor(name),
      ),
    displayedAlarms: pastRound ? [] : summary.alarms,
    units: getUnits(primary),
    threshold: plan.practical_effect * (primary.goal === "higher" ? 1 : -1),
    confidence: formatPercent(1 - report.significance),
    isInvalid: report.verdict === "invalid" || !report.criteria.length,
  };
  const options = challengers.map((name) => [name, name]);
  return h(
    "section.stack",
    h("div.columns", renderVerdict(context), renderProgress(context)),
    hasEffects && renderEffects(context),
    (!hasEffects || !report.verdict) && renderRunningMeans(context, hasEffects),
    challengers.length > 1 &&
      (hasEffects || report.guardrails.length > 0) &&
      h(
        "label.actions.section",
        h("h2", "In detail"),
        renderSelect(options, arm, { oninput: selectChallenger, "aria-label": "Challenger" }),
      ),
    h(
      "div.columns",
      (hasEffects || context.isInvalid) && renderCriteria(context),
      renderGuardrails(context),
    ),
    hasEffects &&
      !context.isInvalid && [
        h("div.columns", renderEffectByPeriod(context), renderEffectByExposure(context)),
        renderOtherMetrics(context),
        renderSegments(context),
      ],
    h(
      "div.stack",
      report.notes
        .filter((note) => !PAUSE_NOTE.test(note))
        .map((note) => h("p.help", convertSentence(note))),
    ),
  );
}

function renderProgress({
  round: { plan, progress, paused },
  report: { units, srm, remaining, pauses },
  getColor,
  renderVariantName,
}) {
  const arms = Object.entries(units).map(([arm, unitCount]) => {
    const required = plan.required_units[arm];
    const text = `${formatCount(unitCount)} units, ${formatCount(required)} planned`;
    return renderMeter(renderVariantName(arm), text, unitCount / required, getColor(arm));
  });
  const [elapsed, minimum] = [progress?.elapsed_seconds, plan.min_duration_seconds];
  return renderCard(
    "Progress",
    null,
    h("div.meters", arms),
    progress &&
      minimum > 0 &&
      renderMeter(
        "Time",
        `${formatDuration(elapsed)}, at least ${formatDuration(minimum)}`,
        elapsed / minimum,
        OTHER_COLOR,
      ),
    h(
      "p.help",
      srm.p_value !== null &&
        (srm.alarm
          ? "The split does not fit the plan. "
          : `The split fits the plan (p ${formatPValue(srm.p_value).replace(/^\d/, "= $&")}). `),
      remaining?.days > 0 &&
        remaining.days < MAX_FORECAST_DAYS &&
        !paused &&
        `The verdict is due by about ${formatDateTime(Date.now() + 1000 * DAY * remaining.days)}.`,
    ),
    pauses.length > 0 &&
      h(
        "p.help",
        `Paused ${pauses.map(describePause).join("; ")}. The clock and units' windows stop in a pause.`,
      ),
  );
}

function describePause({ started_at: start, ended_at: end }) {
  if (!end) return `since ${formatDateTime(start)}`;
  return `for ${formatDuration((Date.parse(end) - Date.parse(start)) / 1000)} from ${formatDateTime(start)}`;
}

function createArmColumn({ renderVariantName, convertSentence }) {
  return createNameColumn("Arm", ({ arm, reason }) => [
    renderVariantName(arm),
    h("small", convertSentence(reason)),
  ]);
}

function createTestColumns({ confidence }) {
  return [
    ...createComparisonColumns("Control", "Challenger", `${confidence} interval`),
    createNumberColumn("Adjusted p", (row) => formatPValue(row.p_adjusted)),
  ];
}

function renderEffects(context) {
  const { primaryRows: rows, primary, threshold, units, confidence, getColor, isInvalid } = context;
  const isAlwaysValid = rows.some((row) => row.p_value_kind === "always_valid");
  const help = [
    isInvalid && "The test is invalid, so these figures cannot be trusted. ",
    `Each bar is a ${confidence}${isAlwaysValid ? " always-valid" : ""} interval; ${primary.goal} is better. `,
    `The dashed line is the smallest effect worth shipping, ${units.formatEffect(threshold)}.`,
    rows.some((row) => row.variance_reduction) &&
      ` Effects are adjusted for ${primary.covariate ?? "a covariate"}.`,
  ];
  const plot =
    !isInvalid && createIntervalColumn(rows, threshold, units, (row) => getColor(row.arm));
  return renderCard(
    `Effect on ${primary.name}`,
    isInvalid ? help[0] : help,
    renderTable([createArmColumn(context), plot, ...createTestColumns(context)], rows),
  );
}

function renderRunningMeans(context, hasEffects) {
  const { round, report, metrics } = context;
  const createMeanColumn = (metric) => {
    const means = new Map(
      report.means.filter((row) => row.metric === metric.name).map(({ arm, mean }) => [arm, mean]),
    );
    return createNumberColumn(metric.name, ({ arm }) =>
      getUnits(metric).formatLevel(means.get(arm), [...means.values()]),
    );
  };
  const help = !report.verdict && [
    "Over every unit so far, so they can still change. ",
    !hasEffects &&
      `The comparison is waiting for the first units' rewards to be complete, ${formatDuration(round.progress.maturity_seconds)} after they enrol.`,
  ];
  const rows = Object.keys(report.units).map((arm) => ({ arm }));
  return renderCard(
    "Running means",
    help,
    renderTable([createArmColumn(context), ...metrics.map(createMeanColumn)], rows),
  );
}

function renderOtherMetrics(context) {
  const rows = context.report.comparisons.filter(
    ({ arm, role }) => arm === context.arm && role !== "primary",
  );
  const nameColumn = {
    ...METRIC_COLUMN,
    renderCell: (row) => [
      METRIC_COLUMN.renderCell(row),
      h("small", context.convertSentence(row.reason)),
    ],
  };
  return (
    rows.length > 0 &&
    renderCard(
      "Other metrics",
      null,
      renderTable([nameColumn, ...createTestColumns(context)], rows),
    )
  );
}
