// The response to a freeze's dry run: the plan's size and duration, and the values that it used.

import { renderFacts, renderNotice, renderStat } from "./components.js";
import { h } from "./dom.js";
import {
  DAY,
  formatDateTime,
  formatDuration,
  formatNumber,
  formatPercent,
  formatQuantity,
} from "./format.js";
import { getPrimaryMetric, getUnits } from "./units.js";
import { describeVariant, hasPolicy, POLICY } from "./variants.js";

const MAX_PLAUSIBLE_SECONDS = 180 * DAY;
const MAX_PLAUSIBLE_UNITS = 10_000_000; // applies where the rate of new units is unknown

/** Return the forecast's `seconds`, and whether they are only a lower bound. */
function estimateDuration({ plan, sticky, dry_run: forecast }) {
  const seconds = forecast.expected_end
    ? (Date.parse(forecast.expected_end) - Date.parse(plan.frozen_at)) / 1000
    : Infinity;
  // Explore counts decisions instead of units unless it is sticky.
  return { seconds, isLowerBound: !(sticky && forecast.units_per_second) };
}

function isImplausible(preview) {
  const { seconds, isLowerBound } = estimateDuration(preview);
  return (
    seconds > MAX_PLAUSIBLE_SECONDS ||
    (isLowerBound && preview.dry_run.total_units > MAX_PLAUSIBLE_UNITS)
  );
}

function renderEnd(preview) {
  const { seconds, isLowerBound } = estimateDuration(preview);
  if (seconds === Infinity) return renderStat("Takes", "Over a century");
  const duration = formatDuration(seconds);
  if (preview.paused)
    return renderStat(
      isLowerBound ? "Takes at least" : "Takes about",
      duration,
      "after you resume",
    );
  return renderStat(
    isLowerBound ? "Cannot end before" : "Ends by about",
    formatDateTime(preview.dry_run.expected_end),
    `in ${duration}`,
  );
}

/** Return the size and end of the plan in `preview`, with a warning if they are implausible. */
export function renderForecast(preview) {
  const { plan, dry_run: forecast } = preview;
  const formatChance = (chance) =>
    chance > 0.99 ? "over 99%" : `about ${formatPercent(chance, 2)}`;
  const basis =
    plan.baseline === null
      ? `a variance of ${formatNumber(plan.variance, 4)}`
      : `a present rate of ${formatPercent(plan.baseline, 4)}`;
  return [
    h(
      "dl.stats",
      renderStat(
        plan.design === "sequential" ? "Needs at most" : "Needs",
        formatQuantity(forecast.total_units, "unit"),
        `over both arms, at ${basis}`,
      ),
      renderEnd(preview),
    ),
    isImplausible(preview) &&
      renderNotice(
        "bad",
        "This test may never finish",
        "Check the effect to detect: one twice as large needs a quarter of the units.",
      ),
    h(
      "p.help",
      `A true effect of this size ships ${formatChance(forecast.ship_chances[1])} of the time, and one twice as large ${formatChance(forecast.ship_chances[2])}.`,
    ),
  ];
}

/** Return the plan in `preview` as a list. An implausible plan adds a required checkbox. */
export function renderPlanReview(preview) {
  const { plan } = preview;
  const primary = getPrimaryMetric(preview.metrics);
  const { formatMagnitude } = getUnits(primary);
  return h(
    "div.stack",
    renderFacts({
      Challenger:
        hasPolicy(preview) && plan.winner === POLICY
          ? "what explore has learned at the freeze"
          : plan.winner,
      Control: describeVariant(preview, preview.control),
      "Effect to detect": `${formatMagnitude(plan.mde, 6)} on ${primary.name}`,
      "Worth shipping": formatMagnitude(plan.practical_effect, 6),
      ...describePlanRules(plan),
    }),
    isImplausible(preview) &&
      h("label.checkbox", h("input", { type: "checkbox", required: true }), "Freeze it anyway"),
  );
}

/** Return the design and error rates of `plan`, by label. */
export function describePlanRules(plan) {
  return {
    Design: `${plan.design}${plan.min_duration_seconds ? `, for at least ${formatDuration(plan.min_duration_seconds)}` : ""}`,
    "Burn-in": plan.burn_in_seconds && formatDuration(plan.burn_in_seconds),
    "Error rates": `significance ${formatPercent(plan.significance)}, power ${formatPercent(plan.power)}`,
  };
}
