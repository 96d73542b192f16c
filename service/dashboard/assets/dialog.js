// The dialog that confirms a step, sends it with a precondition, and reports its outcome.

import { ApiError, postJson, setApiKey } from "./api.js";
import { renderNotice } from "./components.js";
import { h, updateChildren } from "./dom.js";
import { renderKeyField } from "./fields.js";
import { formatSentence } from "./format.js";
import { describeStep } from "./history.js";

/**
 * `step` defines the dialog:
 * - `render(dialog)` returns {title, content, submitLabel, isBlocked, secondaryButton};
 * - `submit(dialog)` resolves to a truthy value once the step is taken;
 * - `isAvailable(state)` says whether the step still applies after a concurrent change;
 * - `onInput(dialog)`, `onStateAccepted(dialog)` and `formatError(error)` are optional.
 *
 * `data` follows `poller` while the ETag is the same. A changed one must be accepted first.
 */
export class StepDialog {
  form = h("form", {
    onsubmit: (event) => this.#submitStep(event),
    oninput: () => this.#handleInput(),
  });
  element = h("dialog", { "aria-labelledby": "dialog-title" }, this.form);
  data;
  #poller;
  #step;
  #error = null;
  #isBusy = false;
  #needsKey = false;
  #isOutcomeUnknown = false;

  constructor(poller, step) {
    [this.#poller, this.#step, this.data] = [poller, step, poller.data];
    addEventListener("render", this.render);
    this.element.onclose = () => {
      removeEventListener("render", this.render);
      this.element.remove();
    };
    this.render();
    document.body.append(this.element);
    this.element.showModal();
  }

  /** Post `body` to `path` with the ETag of `data`. A typed key is stored once it has worked. */
  async post(path, body = {}) {
    const apiKey = this.form.elements.key?.value.trim();
    const response = await postJson(path, body, { etag: this.data.state?.etag, apiKey });
    if (apiKey) setApiKey(apiKey);
    return response;
  }

  /** Show `error`, or clear the last one if it is null. */
  showError(error) {
    if (error && !(error instanceof ApiError)) throw error;
    if (error?.needsKey) {
      error.message = this.#needsKey
        ? "that is not the admin key"
        : "this step needs the admin key";
      this.#needsKey = true;
    }
    this.#error = error;
    this.render();
    this.form.querySelector("[role=alert]")?.scrollIntoView({ block: "nearest" });
  }

  get #hasConflict() {
    return this.#poller.data.state?.etag !== this.data.state?.etag;
  }

  render = () => {
    if (!this.#hasConflict) this.data = this.#poller.data;
    const { title, content, submitLabel, isBlocked, secondaryButton } = this.#step.render(this);
    const [isBusy, showsConflict] = [this.#isBusy, this.#hasConflict && !this.#isBusy];
    const label = isBusy ? "Working…" : this.#error?.isOutcomeUnknown ? "Try again" : submitLabel;
    const fields = h(
      "fieldset.stack",
      { hidden: showsConflict, inert: isBusy },
      content,
      this.#needsKey && renderKeyField("Admin key"),
    );
    const closeLabel = showsConflict || this.#isOutcomeUnknown ? "Close" : "Cancel";
    updateChildren(
      this.form,
      h("h2", { id: "dialog-title", tabindex: -1 }, title),
      fields,
      showsConflict ? this.#renderConflict() : this.#renderError(fields),
      h(
        "p.help",
        { role: "status" },
        isBusy && "The request has been sent and cannot be cancelled.",
      ),
      h(
        "div.actions",
        h(
          "button",
          { type: "button", disabled: isBusy, onclick: () => this.element.close() },
          closeLabel,
        ),
        !showsConflict && !isBusy && secondaryButton,
        !showsConflict &&
          h("button.primary", { "aria-disabled": String(Boolean(isBusy || isBlocked)) }, label),
      ),
    );
    this.element.ariaBusy = isBusy ? "true" : null;
    this.element.setAttribute("closedby", isBusy ? "none" : "closerequest");
  };

  /** Return the error's notice, or add it to the control in `fields` that caused the error. */
  #renderError(fields) {
    const error = this.#error;
    if (!error) return null;
    const control = error.field && fields.elements.namedItem(error.field);
    const message = this.#step.formatError?.(error) ?? error.message;
    const text = formatSentence(control ? message.replace(`${error.field}: `, "") : message);
    const outcome =
      this.#isOutcomeUnknown && " The step is not confirmed. Trying again cannot take it twice.";
    const notice = h("p.notice.bad", { role: "alert" }, text, outcome);
    if (!control) return notice;
    control.ariaInvalid = "true";
    control.closest("details")?.setAttribute("open", "");
    control.parentElement.append(notice);
    return null;
  }

  #renderConflict() {
    const { state } = this.#poller.data;
    const steps = state.history.slice(this.data.state.history.length);
    const title = this.#isOutcomeUnknown
      ? "The request got no answer, but the experiment has changed"
      : "The experiment changed while this dialog was open";
    const acceptState = () => {
      [this.data, this.#isOutcomeUnknown] = [this.#poller.data, false];
      this.#step.onStateAccepted?.(this);
      this.showError(null);
      this.form.firstChild.focus();
    };
    return h(
      "div.stack",
      { role: "alert" },
      renderNotice(
        "warn",
        title,
        steps.map((step) => `${describeStep(step, state)}. `),
      ),
      this.#step.isAvailable(state) &&
        h("button", { type: "button", onclick: acceptState }, "Continue from the new state"),
    );
  }

  #handleInput() {
    this.#step.onInput?.(this);
    if (!this.#error?.needsKey) this.#error = null;
    this.render();
  }

  async #submitStep(event) {
    event.preventDefault();
    if (this.#isBusy || this.#hasConflict || this.#step.render(this).isBlocked) return;
    [this.#isBusy, this.#error] = [true, null];
    this.render();
    const [{ value: isTaken, reason: error }] = await Promise.allSettled([this.#step.submit(this)]);
    this.#isBusy = false;
    this.#isOutcomeUnknown ||= Boolean(error?.isOutcomeUnknown);
    if (isTaken) this.element.close();
    else this.showError(error ?? this.#error);
    if (this.#error?.needsKey) this.form.elements.key.focus();
    if (isTaken || error) this.#poller.refresh();
  }
}
