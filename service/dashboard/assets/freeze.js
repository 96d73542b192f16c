// The dialog that freezes a plan. It has two stages: editing the plan, and reviewing its dry run.

import { buildExperimentPath } from "./api.js";
import { renderNotice } from "./components.js";
import { StepDialog } from "./dialog.js";
import { h } from "./dom.js";
import { renderForecast, renderPlanReview } from "./forecast.js";
import {
  formatPlanError,
  parsePlan,
  renderPlanFields,
  selectDefaultChallenger,
} from "./plan_fields.js";
import { describeVariant } from "./variants.js";

const DEBOUNCE_MS = 300;
const REVIEW_DELAY_MS = 1_000; // longer than a double click, so that its second click freezes nothing

export function openFreezeDialog(poller) {
  const path = buildExperimentPath(poller.data.state.name, "freeze");
  const defaultChallenger = selectDefaultChallenger(poller.data.state);
  let preview = null; // the response to the dry run of the plan in the form
  let stage = "edit"; // then "review", and "ready" after REVIEW_DELAY_MS
  let timer, latestRequest;

  const readPlan = (dialog) => parsePlan(dialog.form, dialog.data.state);

  async function loadPreview(dialog) {
    const request = (latestRequest = dialog.post(`${path}?dry_run=true`, readPlan(dialog)));
    const [{ value, reason }] = await Promise.allSettled([request]);
    if (request !== latestRequest) return;
    preview = value;
    dialog.showError(reason);
  }

  function resetPreview(dialog) {
    [preview, stage, latestRequest] = [null, "edit", null];
    clearTimeout(timer);
    timer = setTimeout(
      () => dialog.form.isConnected && dialog.form.checkValidity() && loadPreview(dialog),
      DEBOUNCE_MS,
    );
    dialog.render();
  }

  async function submit(dialog) {
    if (stage === "ready") {
      // Defaults depend on the traffic, so the reviewed ones are sent explicitly.
      const { winner, baseline, variance } = preview.plan;
      return dialog.post(path, { ...readPlan(dialog), winner, baseline, variance });
    }
    clearTimeout(timer);
    if (!preview) await loadPreview(dialog);
    if (!preview) return false;
    stage = "review";
    dialog.form.firstChild.focus();
    timer = setTimeout(() => {
      stage = "ready";
      dialog.render();
    }, REVIEW_DELAY_MS);
    return false;
  }

  function render(dialog) {
    const { state } = dialog.data;
    const isEditing = stage === "edit";
    const control = describeVariant(state, state.control);
    return {
      title: isEditing ? "Freeze into a test" : "Freeze this plan?",
      content: [
        state.paused
          ? renderNotice(
              "warn",
              "The experiment stays paused",
              `Everyone gets ${control}, and the test starts only when you resume.`,
            )
          : h(
              "p",
              `Exploring stops, and fresh traffic is split evenly between ${control} and one challenger. The plan cannot change afterwards.`,
            ),
        h("div.stack", { hidden: !isEditing }, renderPlanFields(state, defaultChallenger)),
        h(
          "div.preview",
          { role: "status" },
          preview
            ? renderForecast(preview)
            : h("p.muted", "Fill in the plan to see how many units it needs and when it ends."),
        ),
        !isEditing && renderPlanReview(preview),
      ],
      submitLabel: isEditing ? "Review the plan" : "Freeze",
      isBlocked: stage === "review",
      secondaryButton:
        !isEditing && h("button", { type: "button", onclick: () => resetPreview(dialog) }, "Edit"),
    };
  }

  const { form } = new StepDialog(poller, {
    render,
    submit,
    onInput: (dialog) => stage === "edit" && resetPreview(dialog),
    onStateAccepted: resetPreview,
    formatError: (error) => formatPlanError(error, form, poller.data.state),
    isAvailable: (state) => state.phase === "explore",
  });
  form.elements.mde.focus();
}
