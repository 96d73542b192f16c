// What a personalised experiment or a slate has learned, and the policies that were frozen.

import {
  createNameColumn,
  createNumberColumn,
  createTextColumn,
  renderArmName,
  renderBadge,
  renderCard,
  renderMeter,
  renderStat,
  renderTable,
} from "./components.js";
import { h } from "./dom.js";
import {
  formatCount,
  formatPercent,
  formatProbability,
  formatSentence,
  formatShare,
} from "./format.js";
import { getOptimizedMetric, getUnits } from "./units.js";
import { describeVariant, isSlate } from "./variants.js";

const MAX_DISPLAYED_ROWS = 8;

function getDenominator({ sticky, anonymous }) {
  return sticky && !anonymous ? "unit" : "request";
}

function formatCell(segments) {
  const values = Object.entries(segments).map(
    ([name, value]) => `${name}: ${value ?? "not given"}`,
  );
  return values.join(", ") || "Everyone";
}

function renderArmList(arms, getColor) {
  if (arms.length === 1) return renderArmName(arms[0], getColor(arms[0]));
  return h(
    "ol.slate",
    arms.map((arm) => h("li", renderArmName(arm, getColor(arm)))),
  );
}

/** Return a table of `rows` in which those after `MAX_DISPLAYED_ROWS` are collapsed. */
function renderCollapsedTable(columns, rows) {
  const remaining = rows.slice(MAX_DISPLAYED_ROWS);
  return [
    renderTable(columns, rows.slice(0, MAX_DISPLAYED_ROWS)),
    remaining.length > 0 &&
      h(
        "details",
        h("summary", `${formatCount(remaining.length)} more`),
        renderTable(columns, remaining),
      ),
  ];
}

const createEntryColumns = (getColor) => [
  createNameColumn("Units", ({ segments }) => formatCell(segments)),
  createTextColumn("Gets", ({ arms }) => renderArmList(arms, getColor)),
];

/** Return a card, titled `title`, of the `mapping` of a frozen policy. */
export function renderPolicyMapping(title, { mapping, segments, cell_count: cellCount }, getColor) {
  const help = [
    "It was fixed at the freeze, and does not learn.",
    mapping.length < cellCount &&
      ` These are ${formatCount(mapping.length)} of its ${formatCount(cellCount)} combinations of segments.`,
  ];
  return renderCard(
    title,
    help,
    segments.length
      ? renderCollapsedTable(createEntryColumns(getColor), mapping)
      : h("div", renderArmList(mapping[0].arms, getColor)),
  );
}

export function renderFrozenPolicies(state, getColor) {
  const formatTitle = (name) => formatSentence(describeVariant(state, name)).slice(0, -1);
  return h(
    "div.columns",
    Object.entries(state.policies).map(([name, policy]) =>
      renderPolicyMapping(formatTitle(name), policy, getColor),
    ),
  );
}

/** Return explore's estimates for the policy or slate of `state`, or null if it learns neither. */
export function renderLearnedPolicy(state, getColor) {
  const { learned_policy: estimate, personalization, position_bias: positionBias } = state;
  if (!estimate) return null;
  const metric = getOptimizedMetric(state);
  // A slate's mean is a total over its positions, so it is not a rate.
  const units = getUnits(isSlate(state) ? { kind: "sum" } : metric);
  const means = [estimate.mean, estimate.control_mean];
  const stats = h(
    "dl.stats.inline",
    renderStat(
      personalization ? "The policy" : "This slate",
      units.formatLevel(estimate.mean, means),
      `${metric.name} per ${getDenominator(state)}`,
    ),
    renderStat(
      "Control",
      units.formatLevel(estimate.control_mean, means),
      `${formatProbability(estimate.p_beats_control)} chance that it is beaten`,
    ),
    personalization &&
      renderStat(
        "Gain from personalising",
        units.formatEffect(personalization.gain),
        `${units.formatInterval(personalization.gain_interval)}, over ${personalization.unpersonalized_arms.join(", ")} for everyone`,
      ),
  );
  const help =
    "Explore's estimates favour what they selected. Only a test measures the gain without bias.";
  return h(
    "div.columns",
    personalization
      ? renderCard("Who wins where", help, stats, renderWinners(personalization.winners, getColor))
      : renderCard(
          "The best slate so far",
          help,
          h("div", renderArmList(estimate.arms, getColor)),
          stats,
        ),
    h(
      "div.stack.narrow",
      personalization && renderTerms(personalization.terms, units, getDenominator(state)),
      positionBias && renderPositionBias(positionBias),
    ),
  );
}

function renderWinners(winners, getColor) {
  const columns = [
    ...createEntryColumns(getColor),
    createNumberColumn("P(best)", (row) => formatProbability(row.p_best)),
    createNumberColumn("Share of traffic", (row) => formatShare(row.traffic_share)),
  ];
  return renderCollapsedTable(columns, winners);
}

function renderTerms(terms, units, denominator) {
  const maxGain = Math.max(...terms.map(({ gain }) => gain));
  const renderTerm = ({ segments, is_used: isUsed, gain }) =>
    renderMeter(
      segments.join(" × "),
      isUsed ? units.formatMagnitude(gain) : renderBadge("plain", "not used"),
      isUsed && gain > 0 ? gain / maxGain : 0,
      "foreground",
    );
  return renderCard(
    "Which segments matter",
    `What ignoring each one would cost per ${denominator}.`,
    h("div.meters", terms.map(renderTerm)),
  );
}

function renderPositionBias(levels) {
  const renderPosition = (level, index) =>
    renderMeter(
      `Position ${index + 1}`,
      formatPercent(level, 2),
      level / Math.max(...levels),
      "foreground",
    );
  return renderCard(
    "Position bias",
    "What one item earns at each position, relative to the first.",
    h("div.meters", levels.map(renderPosition)),
  );
}
