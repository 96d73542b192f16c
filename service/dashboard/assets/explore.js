// What the bandit has learned: its totals, its timeline and its arms.

import { buildExperimentPath } from "./api.js";
import { createArmsSection } from "./arms.js";
import { renderTimeChart } from "./charts.js";
import {
  describeLead,
  renderCard,
  renderCurlCommand,
  renderEmptyState,
  renderSectionTitle,
  renderStat,
} from "./components.js";
import { h } from "./dom.js";
import {
  formatCount,
  formatNumber,
  formatPercent,
  formatProbability,
  formatQuantity,
  formatShare,
} from "./format.js";
import { OTHER_COLOR } from "./palette.js";
import { renderLearnedPolicy } from "./policy.js";
import { getOptimizedMetric, getUnits } from "./units.js";
import { hasPolicy, isSlate } from "./variants.js";

const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);
const findMaximum = (series) => Math.max(...series.flatMap(({ values }) => values));

/** Return a function that renders the explore phase. Its dialogs follow `poller`. */
export function createExploreSection(poller) {
  const renderArms = createArmsSection(poller);
  return ({ state, summary, timeline }, getColor) => {
    const isExploring = state.phase === "explore";
    const hasTrials = summary.trial_count > 0;
    return h(
      "section.stack",
      !isExploring &&
        renderSectionTitle(
          "What explore found",
          state.plan && "These figures chose what to test. None of them enters the verdict.",
        ),
      isExploring && !hasTrials ? renderFirstRequest(state) : renderTotals(state, summary),
      hasTrials && renderLearnedPolicy(state, getColor),
      timeline.points.length > 1 && renderTimeline(state, timeline, getColor),
      renderArms(state, getColor),
    );
  };
}

function renderFirstRequest(state) {
  return renderEmptyState(
    "Waiting for traffic",
    "Ask for an arm, then report what happened to the reward route.",
    renderCurlCommand(
      buildExperimentPath(state.name, "choose"),
      state.anonymous ? {} : { unit_id: "user-1" },
    ),
  );
}

/** Return the unit in which regret is counted for `metric`. */
function describeRegretUnit({ name, kind, goal }) {
  if (goal === "lower") return `extra ${name}`;
  return `${kind === "sum" ? name : "rewards"} given up`;
}

function renderTotals(state, summary) {
  const metric = getOptimizedMetric(state) ?? state.metrics[0];
  const { isRate, formatLevel } = getUnits(metric);
  const { leader, trial_count: trialCount } = summary;
  const total = sumValues(
    state.arms.map((arm) => (isRate ? arm.successes : (arm.metrics[metric.name]?.total ?? 0))),
  );
  const regretRate =
    state.phase === "explore" && !state.paused
      ? `, now ${formatNumber(1000 * state.regret_per_trial)} per 1,000 trials`
      : "";
  const direction = metric.goal === "lower" ? "; lower is better" : "";
  return h(
    "dl.stats",
    renderStat(
      "Leader",
      leader ?? "None yet",
      leader ? describeLead(summary) : "the evidence is not clear",
    ),
    renderStat(
      "Trials",
      formatCount(trialCount),
      `${isSlate(state) ? "items shown, " : ""}over ${formatQuantity(state.arms.length, "arm")}`,
    ),
    renderStat(
      isRate && !direction ? "Rewards" : `Total ${metric.name}`,
      formatNumber(total),
      trialCount > 0 &&
        `${formatLevel(total / trialCount)} ${isRate ? "of trials" : "per trial"}${direction}`,
    ),
    renderStat("Regret", formatNumber(state.regret), describeRegretUnit(metric) + regretRate),
  );
}

function renderTimeline(state, { arms, points }, getColor) {
  const times = points.map((point) => Date.parse(point.at));
  const buildSeries = (field) =>
    [...Map.groupBy(arms.keys(), (index) => getColor(arms[index]))]
      .toSorted(([a], [b]) => (a === OTHER_COLOR) - (b === OTHER_COLOR))
      .map(([color, indices]) => ({
        name:
          color === OTHER_COLOR ? formatQuantity(indices.length, "other arm") : arms[indices[0]],
        color,
        values: points.map((point) => sumValues(indices.map((index) => point[field]?.[index]))),
      }));
  const renderChartCard = (label, help, options) =>
    renderCard(label, help, renderTimeChart({ label, times, ...options }));
  const pBest = buildSeries("p_best").filter(({ color }) => color !== OTHER_COLOR);
  const regret = [
    {
      name: describeRegretUnit(getOptimizedMetric(state)),
      color: "foreground",
      values: points.map((point) => point.regret),
    },
  ];
  // P(best) has no history with eligible sets or a half-life, and a policy has no single best arm.
  const hasPBest = !hasPolicy(state) && points.every((point) => point.p_best);
  return h(
    "div.columns.three",
    hasPBest &&
      renderChartCard("P(best)", "The chance that each arm is the best.", {
        series: pBest,
        max: Math.min(1.25 * findMaximum(pBest), 1),
        formatValue: formatProbability,
        formatTick: formatPercent,
      }),
    renderChartCard("Traffic share", "Where explore sent its trials.", {
      series: buildSeries("share"),
      max: 1,
      formatValue: formatShare,
      formatTick: formatPercent,
      isStacked: true,
    }),
    renderChartCard("Regret", "It levels off as the best choice is found.", {
      series: regret,
      max: 1.1 * findMaximum(regret),
      formatValue: formatNumber,
    }),
  );
}
