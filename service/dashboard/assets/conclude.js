// The dialog that concludes a round, rolls it back, or adds a note to its conclusion.

import { buildExperimentPath } from "./api.js";
import { renderNotice } from "./components.js";
import { StepDialog } from "./dialog.js";
import { h } from "./dom.js";
import { renderField, renderSelect } from "./fields.js";
import { describeAudience, describeVariant, hasPolicy, isSlate, POLICY } from "./variants.js";

const getRecommendedArm = ({ state, report }) => report?.winner ?? state.control;

export function openConcludeDialog(poller) {
  const getDefaultArm = (data) =>
    data.state.concluded_arm ? data.state.control : getRecommendedArm(data);
  let arm = getDefaultArm(poller.data);

  function render({ data }) {
    const { state } = data;
    const isUnchanged = arm === state.concluded_arm;
    const verb = state.concluded_arm
      ? arm === state.control
        ? "Roll back"
        : "Change the arm"
      : "Conclude";
    const subject = `${state.round > 1 ? `round ${state.round} of ` : ""}${state.name}`;
    const effect = isUnchanged ? "already gets" : "will get";
    return {
      title: isUnchanged
        ? `Add a note to ${subject}?`
        : `${verb}${verb === "Change the arm" ? " of" : ""} ${subject}?`,
      content: [
        h(
          "p",
          `${describeAudience(state)} ${effect} ${describeVariant(state, arm)}.`,
          !isUnchanged && " You can change that later.",
        ),
        renderField(
          "arm",
          "Arm for everyone",
          renderSelect(listOptions(state), arm),
          hasPolicy(state) &&
            state.phase === "explore" &&
            "To serve what was learned, freeze it into a test first.",
        ),
        renderField(
          "note",
          "Note",
          h("textarea", { rows: 2, maxlength: 10_000, required: isUnchanged }),
          `${isUnchanged ? "The arm is unchanged, so only this note" : "Optional. It"} is kept in the history.`,
        ),
        h("div.stack", { role: "status" }, !isUnchanged && renderWarnings(data, arm)),
      ],
      submitLabel: isUnchanged ? "Add the note" : verb,
    };
  }

  new StepDialog(poller, {
    render,
    submit: (dialog) =>
      dialog.post(buildExperimentPath(dialog.data.state.name, "conclude"), {
        arm,
        note: dialog.form.elements.note.value || null,
      }),
    onInput: ({ form }) => (arm = form.elements.arm.value),
    onStateAccepted(dialog) {
      arm = getDefaultArm(dialog.data);
      dialog.render();
      dialog.form.elements.arm.value = arm;
    },
    isAvailable: () => true,
  });
}

function listOptions(state) {
  const arms = isSlate(state) ? [] : state.arms.filter((arm) => arm.active).map((arm) => arm.name);
  const names = new Set([state.control, ...Object.keys(state.policies), ...arms]);
  const formatLabel = (name) => {
    const description = describeVariant(state, name);
    if (description !== name) return name === POLICY ? `${name} (${description})` : description;
    return name === state.control ? `${name} (control)` : name;
  };
  return [...names].map((name) => [name, formatLabel(name)]);
}

function renderWarnings(data, arm) {
  const { state, report, convertSentence } = data;
  const harms = [...state.alarms, ...(report?.alarms ?? [])].filter(
    (alarm) => alarm.code === "harm" && alarm.arm === arm,
  );
  let warning = arm !== state.control && "No test has confirmed this arm.";
  if (report && !report.verdict)
    warning = "The test has no verdict yet. Concluding ends it for good, without one.";
  else if (report)
    warning =
      arm !== getRecommendedArm(data) &&
      "The verdict does not back this arm. The history will say so.";
  return [
    harms.map(({ message }) =>
      renderNotice("bad", "This arm shows harm", convertSentence(message)),
    ),
    warning && renderNotice("warn", null, warning),
  ];
}
