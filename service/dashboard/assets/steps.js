// The dialogs that pause, resume, and add, retire or restore an arm.

import { ApiError, buildExperimentPath } from "./api.js";
import { renderNotice } from "./components.js";
import { StepDialog } from "./dialog.js";
import { h } from "./dom.js";
import { parseJson, renderField } from "./fields.js";
import { describeAudience, describeVariant } from "./variants.js";

const isExploring = (state) => state.phase === "explore";
const findArm = (state, name) => state.arms.find((arm) => arm.name === name);

/** Confirm posting `body` to `route`. The title is `verb` and `subject`, by default the experiment. */
function openConfirmation(poller, { verb, subject, route, body, describeEffect, isAvailable }) {
  const { name } = poller.data.state;
  new StepDialog(poller, {
    render: ({ data }) => ({
      title: `${verb} ${subject ?? name}?`,
      content: describeEffect(data.state),
      submitLabel: verb,
    }),
    submit: (dialog) => dialog.post(buildExperimentPath(name, route), body),
    isAvailable,
  });
}

export function openPauseDialog(poller) {
  openConfirmation(poller, {
    verb: "Pause",
    route: "pause",
    describeEffect: (state) =>
      h(
        "p",
        `${describeAudience(state)} gets ${describeVariant(state, state.control)}, unrecorded, until you resume.`,
        state.plan && " The test's clock and its units' windows stop.",
      ),
    isAvailable: (state) => state.phase !== "concluded" && !state.paused,
  });
}

export function openResumeDialog(poller) {
  openConfirmation(poller, {
    verb: "Resume",
    route: "resume",
    describeEffect: () => h("p", "Traffic is split between the arms again, and recorded."),
    isAvailable: (state) => state.paused,
  });
}

export function openRetireDialog(poller, armName) {
  openConfirmation(poller, {
    verb: "Retire",
    subject: armName,
    route: "change-arms",
    body: { retire: [armName] },
    describeEffect: () =>
      h(
        "p",
        "It gets no more traffic, and its units move to other arms. Its counts are kept, and you can restore it.",
      ),
    isAvailable: (state) => isExploring(state) && findArm(state, armName)?.active,
  });
}

export function openRestoreDialog(poller, armName) {
  openConfirmation(poller, {
    verb: "Restore",
    subject: armName,
    route: "change-arms",
    body: { restore: [armName] },
    describeEffect: (state) => [
      h("p", "It gets traffic again, starting from its earlier counts."),
      findArm(state, armName).suspended &&
        renderNotice(
          "bad",
          "It breached a guardrail",
          "Once restored, it is not suspended again in this round.",
        ),
    ],
    isAvailable: (state) => isExploring(state) && findArm(state, armName)?.active === false,
  });
}

export function openAddArmDialog(poller) {
  async function submit(dialog) {
    const [{ state }, { elements }] = [dialog.data, dialog.form];
    const name = elements.name.value.trim();
    if (findArm(state, name))
      throw new ApiError({ detail: `an arm named ${name} exists already`, field: "name" });
    return dialog.post(buildExperimentPath(state.name, "arms"), {
      name,
      payload: parseJson(elements.payload),
    });
  }

  const render = () => ({
    title: "Add an arm",
    content: [
      h(
        "p",
        "It gets traffic at once, so your application must be able to serve it. Its name and payload cannot change.",
      ),
      renderField("name", "Name", h("input", { required: true, autocomplete: "off" })),
      renderField(
        "payload",
        "Payload (JSON)",
        h("textarea", { rows: 3 }),
        "Optional. Callers receive it with each decision.",
      ),
    ],
    submitLabel: "Add",
  });
  new StepDialog(poller, { render, submit, isAvailable: isExploring });
}
