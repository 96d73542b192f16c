// The fields of a plan, in display units, and their conversion to and from the API's units.

import { renderNotice } from "./components.js";
import { h } from "./dom.js";
import { parseNumber, renderField, renderNumberInput, renderSelect } from "./fields.js";
import { DAY, formatCount, formatProbability } from "./format.js";
import { getOptimizedMetric, getPrimaryMetric, getUnits } from "./units.js";
import { hasPolicy, isSlate, POLICY, rankArms } from "./variants.js";

const MAX_DAYS = 3_650;
const DESIGNS = [
  ["fixed", "Fixed size"],
  ["sequential", "Sequential"],
];

const listChallengers = (state) =>
  isSlate(state) ? [] : state.arms.filter((arm) => arm.active && arm.name !== state.control);

/** Return the policy, or else the challenger of `state` that is most likely to be best. */
export function selectDefaultChallenger(state) {
  if (hasPolicy(state)) return POLICY;
  const ranked = rankArms(listChallengers(state), getOptimizedMetric(state).goal);
  return (
    ranked.find((arm) => arm.name === state.leader) ??
    ranked.find((arm) => arm.trials) ??
    ranked[0]
  )?.name;
}

/**
 * Return the numeric fields by name. The API receives a typed value times its `unit`, so its errors
 * are in other units than the form's, and `rule` replaces them.
 */
function defineNumberFields(state) {
  const primary = getPrimaryMetric(state.metrics);
  const { isRate, scale } = getUnits(primary);
  const effect = { unit: 1 / scale };
  const percentage = { unit: 0.01 };
  const days = { unit: DAY, rule: `it must be at most ${formatCount(MAX_DAYS)} days` };
  const suffix = isRate ? " (points)" : "";
  const source = primary.kind === "mean" ? { required: true } : { placeholder: "From explore" };
  const baseline = {
    ...percentage,
    ...source,
    label: "Present rate (%)",
    max: 100,
    rule: "it must be above 0% and below 100%",
    help: `Control's rate of ${primary.name}.`,
  };
  const variance = {
    ...source,
    label: "Variance",
    help: `Of ${primary.name} per unit.`,
  };
  const example = isRate ? "From 5% to 5.5% is 0.5 points." : "In its own units.";
  return {
    mde: {
      ...effect,
      label: `Effect to detect${suffix}`,
      required: true,
      rule:
        isRate && "it must be large enough to detect, and keep the present rate within 0% to 100%",
      help: `A ${primary.goal === "lower" ? "fall" : "gain"} in ${primary.name}. ${example}`,
    },
    ...(isRate ? { baseline } : { variance }),
    min_duration_seconds: {
      ...days,
      label: "Minimum duration (days)",
      value: 28,
      required: true,
      help: "Whole weeks even out weekdays.",
    },
    practical_effect: {
      ...effect,
      label: `Effect worth shipping${suffix}`,
      placeholder: "The effect to detect",
      rule: isRate && "it is too large",
    },
    burn_in_seconds: { ...days, label: "Burn-in (days)", placeholder: 0 },
    significance: {
      ...percentage,
      label: "Significance (%)",
      value: 5,
      max: 50,
      required: true,
      rule: "it must be from 0.0000001% to 50%",
    },
    power: {
      ...percentage,
      label: "Power (%)",
      value: 80,
      min: 50,
      max: 100,
      required: true,
      rule: "it must be above the significance and below 100%",
    },
  };
}

/** Return the form of a plan for `state`, with `defaultChallenger` selected. */
export function renderPlanFields(state, defaultChallenger) {
  const fields = defineNumberFields(state);
  const renderNumberField = (name) => {
    const { label, help, unit, rule, ...attributes } = fields[name];
    return renderField(name, label, renderNumberInput(attributes), help);
  };
  const options = listChallengers(state).map(({ name, p_best: pBest }) => [
    name,
    hasPolicy(state) ? `${name} alone` : `${name} (P(best) ${formatProbability(pBest)})`,
  ]);
  if (hasPolicy(state))
    options.unshift([
      POLICY,
      state.personalize_by.length ? "The learned policy" : "The best slate",
    ]);
  const primary = getPrimaryMetric(state.metrics);
  return [
    state.leader === state.control &&
      renderNotice("warn", null, "Control leads, so a test is unlikely to find a gain."),
    renderField(
      "winner",
      "Challenger",
      renderSelect(options, defaultChallenger, { required: true }),
      primary.name !== state.optimize &&
        `Explore ranks by ${state.optimize}, but the test decides on ${primary.name}. Compare them under “Metrics by arm”.`,
    ),
    h(
      "div.fields",
      ["mde", fields.baseline ? "baseline" : "variance", "min_duration_seconds"].map(
        renderNumberField,
      ),
      renderField(
        "design",
        "Design",
        renderSelect(DESIGNS),
        "Sequential may end sooner, or take twice the units.",
      ),
    ),
    h(
      "details",
      h("summary", "More options"),
      h(
        "div.fields",
        ["practical_effect", "burn_in_seconds", "significance", "power"].map(renderNumberField),
      ),
    ),
  ];
}

/** Return the plan that is typed into `form`, in the API's units. */
export function parsePlan({ elements }, state) {
  const numbers = Object.entries(defineNumberFields(state)).map(([name, { unit }]) => [
    name,
    parseNumber(elements[name], unit),
  ]);
  return {
    winner: elements.winner.value,
    design: elements.design.value,
    ...Object.fromEntries(numbers),
  };
}

/** Return the message of `error` about the plan in `form`, in the units of its field. */
export function formatPlanError({ message, field }, { elements }, state) {
  const rule = defineNumberFields(state)[field]?.rule;
  return rule && elements[field].value ? rule : message;
}
