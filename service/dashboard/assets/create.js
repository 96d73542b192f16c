// The dialog that creates an experiment.

import { ApiError } from "./api.js";
import { StepDialog } from "./dialog.js";
import { h } from "./dom.js";
import { parseJson, parseNumber, renderField, renderNumberInput, renderSelect } from "./fields.js";
import { DAY } from "./format.js";
import { buildHref } from "./router.js";

const METRIC_KINDS = [
  ["binary", "A rate, such as clicks"],
  ["sum", "An amount, such as revenue"],
];
const GOALS = [
  ["higher", "Higher is better"],
  ["lower", "Lower is better"],
];

const splitItems = (text, separator) =>
  text
    .split(separator)
    .map((item) => item.trim())
    .filter(Boolean);

export function openCreateDialog(poller) {
  async function submit(dialog) {
    const { name } = await dialog.post("v1/experiments", parseDefinition(dialog.form.elements));
    location.hash = buildHref(name);
    return true;
  }

  new StepDialog(poller, {
    submit,
    render: () => ({ title: "New experiment", content: renderFields(), submitLabel: "Create" }),
  });
}

function renderFields() {
  const nameAttributes = {
    required: true,
    autocomplete: "off",
    pattern: String.raw`[A-Za-z0-9][A-Za-z0-9._\-]{0,99}`,
  };
  return [
    renderField(
      "name",
      "Name",
      h("input", nameAttributes),
      "Letters, digits, dots, dashes and underscores.",
    ),
    renderField(
      "arms",
      "Arms",
      h("textarea", { rows: 3, required: true }),
      "One on each line, at least two. The first is control.",
    ),
    renderField("hypothesis", "Hypothesis", h("textarea", { rows: 2 }), "Optional."),
    h(
      "div.fields",
      renderField(
        "metrics.0.name",
        "Metric",
        h("input", { ...nameAttributes, value: "conversion" }),
      ),
      renderField("kind", "Kind", renderSelect(METRIC_KINDS)),
      renderField("goal", "Goal", renderSelect(GOALS)),
      renderField(
        "window_seconds",
        "Reward window (days)",
        renderNumberInput({ placeholder: "The default" }),
      ),
    ),
    h(
      "details",
      h("summary", "More options"),
      h(
        "div.stack",
        renderField(
          "segments",
          "Personalise by",
          h("textarea", { rows: 2, placeholder: "device: mobile, desktop" }),
          "One segment on each line, with its values.",
        ),
        h(
          "div.fields",
          renderField(
            "slate_size",
            "Slate size",
            renderNumberInput({ min: 1, step: 1, placeholder: 1 }),
          ),
          renderField(
            "holdout_share",
            "Holdout (%)",
            renderNumberInput({ max: 50, placeholder: 0 }),
          ),
        ),
        renderField(
          "other_fields",
          "Other fields (JSON)",
          h("textarea", { rows: 2, placeholder: '{"sticky": false}' }),
          "Any fields of the definition. They replace those above.",
        ),
      ),
    ),
  ];
}

function parseDefinition(elements) {
  const segments = Object.fromEntries(splitItems(elements.segments.value, "\n").map(parseSegment));
  const otherFields = parseJson(elements.other_fields) ?? {};
  if (otherFields.constructor !== Object)
    throw new ApiError({ detail: "give a JSON object", field: "other_fields" });
  return {
    name: elements.name.value,
    arms: splitItems(elements.arms.value, "\n"),
    hypothesis: elements.hypothesis.value || null,
    metrics: [
      {
        name: elements["metrics.0.name"].value,
        kind: elements.kind.value,
        goal: elements.goal.value,
      },
    ],
    window_seconds: parseNumber(elements.window_seconds, DAY),
    segments,
    personalize_by: Object.keys(segments),
    slate_size: parseNumber(elements.slate_size),
    holdout_share: parseNumber(elements.holdout_share, 0.01),
    ...otherFields,
  };
}

function parseSegment(line) {
  const [, name, values] = line.match(/^([^:]+):(.+)$/) ?? [];
  if (!name)
    throw new ApiError({
      detail: `expected “name: value, value”, got “${line}”`,
      field: "segments",
    });
  return [name.trim(), splitItems(values, ",")];
}
