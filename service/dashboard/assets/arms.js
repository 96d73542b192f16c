// The tables of explore's arms, with their search and the buttons that add and retire arms.

import {
  createNameColumn,
  createNumberColumn,
  renderArmName,
  renderBadge,
  renderCard,
  renderTable,
} from "./components.js";
import { h, requestRender } from "./dom.js";
import { formatCount, formatProbability, formatQuantity, formatShare, MISSING } from "./format.js";
import { parseRoute, updateQuery } from "./router.js";
import { createPosteriorColumn } from "./row_charts.js";
import { openAddArmDialog, openRestoreDialog, openRetireDialog } from "./steps.js";
import { getOptimizedMetric, getUnits } from "./units.js";
import { hasPolicy, isSlate, listControlArms, rankArms } from "./variants.js";

const INITIAL_ROW_COUNT = 10;
const ROW_COUNT_INCREMENT = 50;

/** Return those of `arms` whose name contains `search`, with an equal name first. */
function searchArms(arms, search) {
  const term = search.trim().toLowerCase();
  const isEqual = (arm) => arm.name.toLowerCase() === term;
  return arms
    .filter((arm) => arm.name.toLowerCase().includes(term))
    .sort((a, b) => isEqual(b) - isEqual(a));
}

/** Return a function that renders the arms of a state. Its dialogs follow `poller`. */
export function createArmsSection(poller) {
  let rowCount = INITIAL_ROW_COUNT;

  function setRowCount(count) {
    rowCount = count;
    requestRender();
  }

  function setSearch({ target }) {
    updateQuery({ arm: target.value });
    setRowCount(INITIAL_ROW_COUNT);
  }

  return (state, getColor) => {
    const metric = getOptimizedMetric(state) ?? state.metrics[0];
    const search = parseRoute().query.get("arm") ?? "";
    const matches = searchArms(rankArms(state.arms, metric.goal), search);
    const arms = matches.filter((arm, index) => index < rowCount || arm.name === state.control);
    const nameColumn = createArmColumn(state, getColor);
    const help = [
      getUnits(metric).isRate ? `The rate of ${metric.name}` : `The mean ${metric.name} per trial`,
      isSlate(state) ? " at the first position" : hasPolicy(state) && " if everyone got that arm",
      metric.goal === "lower" && "; lower is better",
      ". A narrow curve is a value that is well known.",
    ];
    const footer = h(
      "div.actions.footer",
      state.phase === "explore" &&
        h("button", { onclick: () => openAddArmDialog(poller) }, "Add an arm"),
      (state.arms.length > INITIAL_ROW_COUNT || search !== "") && [
        h("input", {
          type: "search",
          value: search,
          placeholder: "Find an arm",
          "aria-label": "Find an arm",
          oninput: setSearch,
        }),
        h("span.muted", `${formatCount(arms.length)} of ${formatQuantity(matches.length, "arm")}`),
        h(
          "button",
          {
            onclick: () => setRowCount(rowCount + ROW_COUNT_INCREMENT),
            disabled: arms.length === matches.length,
          },
          "Show more",
        ),
      ],
    );
    const columns = arms.length && [
      nameColumn,
      ...createEstimateColumns(state, arms, metric, getColor),
      createActionColumn(state, poller),
    ];
    return [
      renderCard(
        "Arms",
        help,
        columns
          ? renderTable(columns, arms, (arm) => arm.name)
          : h("p.muted", "No arm has that name."),
        footer,
      ),
      state.metrics.length > 1 &&
        arms.some((arm) => arm.trials) &&
        renderMetrics(state, arms, nameColumn),
    ];
  };
}

function createArmColumn(state, getColor) {
  const controlArms = state.control_slate ?? [state.control];
  return createNameColumn("Arm", ({ name, active, suspended }) =>
    renderArmName(
      name,
      getColor(name),
      controlArms.includes(name) && renderBadge("plain", "control"),
      !active && (suspended ? renderBadge("bad", "suspended") : renderBadge("plain", "retired")),
    ),
  );
}

function createEstimateColumns(state, arms, metric, getColor) {
  const units = getUnits(metric);
  const means = arms.slice(0, 2).map((arm) => arm.posterior_mean);
  const pBestTitle = state.personalize_by.length ? "Best for" : "P(best)";
  return [
    createPosteriorColumn(arms, units, getColor),
    createNumberColumn(units.isRate ? "Rate" : "Mean", (arm) =>
      units.formatLevel(arm.posterior_mean, means),
    ),
    createNumberColumn(pBestTitle, (arm) => (arm.active ? formatProbability(arm.p_best) : MISSING)),
    createNumberColumn(isSlate(state) ? "First now" : "Traffic now", (arm) =>
      formatShare(arm.weight),
    ),
    createNumberColumn("Trials", (arm) => formatCount(arm.trials)),
    createNumberColumn(metric.goal === "lower" ? "Events" : "Rewards", (arm) =>
      formatCount(arm.successes),
    ),
  ];
}

function createActionColumn(state, poller) {
  const controlArms = listControlArms(state);
  function renderCell({ name, active }) {
    const [label, openDialog] = active
      ? ["Retire", openRetireDialog]
      : ["Restore", openRestoreDialog];
    return (
      !controlArms.includes(name) &&
      h(
        "button.link",
        { "aria-label": `${label} ${name}`, onclick: () => openDialog(poller, name) },
        label,
      )
    );
  }
  return state.phase === "explore" && { title: "", className: "action", renderCell };
}

function renderMetrics(state, arms, nameColumn) {
  const createMetricColumn = (metric) => {
    const getMean = (arm) => arm.metrics[metric.name]?.mean;
    const title = metric.goal === "lower" ? `${metric.name} (lower is better)` : metric.name;
    return createNumberColumn(title, (arm) =>
      getUnits(metric).formatLevel(getMean(arm), arms.slice(0, INITIAL_ROW_COUNT).map(getMean)),
    );
  };
  return renderCard(
    "Metrics by arm",
    "Plain means. Arms were served at different times and to different units, so only a test compares them fairly.",
    renderTable([nameColumn, ...state.metrics.map(createMetricColumn)], arms),
  );
}
