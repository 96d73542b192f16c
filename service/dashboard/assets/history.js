// An experiment's steps, in words.

import { formatVerdict, renderCard } from "./components.js";
import { h } from "./dom.js";
import { formatDateTime, formatQuantity } from "./format.js";

const MAX_DISPLAYED_STEPS = 20;
const ARM_ACTIONS = { add: "added", retire: "retired", restore: "restored" };

const DESCRIPTIONS = {
  create: () => "Created",
  change: ({ fields }) => `Changed ${fields.join(", ")}`,
  add_arm: ({ arm }) => `Added ${arm}`,
  retire_arm: ({ arm }) => `Retired ${arm}`,
  restore_arm: ({ arm }) => `Restored ${arm}`,
  suspend_arm: ({ arm }) => `Suspended ${arm} for harm`,
  change_arms: describeArmChanges,
  pause: () => "Paused",
  resume: () => "Resumed",
  freeze: ({ winner, automatic }) =>
    `Began a test${winner ? ` of ${winner}` : ""}${automatic ? ", automatically" : ""}`,
  resize: () => "Resized the test for its clusters",
  stop: () => "Stopped the test for a guardrail breach",
  verdict: ({ verdict, replaces: previousVerdict }) =>
    previousVerdict
      ? "Verdict changed to invalid, because rewards arrived late"
      : `Verdict: ${formatVerdict({ verdict, winner: "", control: "control" }).toLowerCase().trim()}`,
  conclude: describeConclusion,
  note: () => "Added a note",
  next_round: () => "Began a new round",
};

function describeArmChanges(detail) {
  const counts = Object.entries(ARM_ACTIONS).map(([action, verb]) => [
    detail[`${action}_count`] ?? detail[action].length,
    verb,
  ]);
  return counts
    .filter(([count]) => count)
    .map(([count, verb]) => `${formatQuantity(count, "arm")} ${verb}`)
    .join(", ");
}

function describeConclusion({ arm, override, rolled_back: previousArm }, control) {
  if (previousArm && arm === control) return `Rolled back from ${previousArm} to ${arm}`;
  const action = previousArm ? `Changed from ${previousArm} to` : "Concluded with";
  return `${action} ${arm}${override ? ", which no verdict backs" : ""}`;
}

/** Return one entry of the history of `state` as a phrase. */
export function describeStep({ step, detail, round }, state) {
  const { control } = state.past_rounds.find((past) => past.round === round) ?? state;
  return DESCRIPTIONS[step]?.(detail, control) ?? step;
}

/** Return a card of the latest steps of `state` in round `roundNumber`. */
export function renderHistory(state, roundNumber) {
  const steps = state.history.filter(({ round }) => round === roundNumber);
  const renderEntry = (step) => [
    h("dt", formatDateTime(step.at)),
    h("dd", describeStep(step, state), h("small", step.detail.note)),
  ];
  const help = steps.length > MAX_DISPLAYED_STEPS && `The latest ${MAX_DISPLAYED_STEPS} steps.`;
  return renderCard(
    "History",
    help,
    h("dl.facts", steps.slice(-MAX_DISPLAYED_STEPS).reverse().map(renderEntry)),
  );
}
