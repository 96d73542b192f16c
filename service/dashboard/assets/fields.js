// Form fields, and the parsing of their values.

import { ApiError } from "./api.js";
import { h } from "./dom.js";

/** Return `control`, named `name`, with its `label` and `help`. */
export function renderField(name, label, control, help) {
  control.id = control.name = name;
  control.setAttribute("aria-describedby", `${name}-help`);
  return h(
    "div.field",
    h("label", { for: name }, label),
    control,
    h("small", { id: `${name}-help` }, help),
  );
}

export function renderKeyField(label) {
  // A header value can contain only printable ASCII.
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "[ -~]+",
  });
  return renderField("key", label, input, "It is kept until you close this tab.");
}

export const renderNumberInput = (attributes) =>
  h("input", { type: "number", step: "any", min: 0, ...attributes });

/** Return a select of `options`, each [value, text], that starts at `selectedValue`. */
export function renderSelect(options, selectedValue, attributes = {}) {
  const renderOption = ([value, text]) =>
    h("option", { value, "data-key": value, selected: value === selectedValue }, text);
  return h("select", attributes, options.map(renderOption));
}

/** Return the number in `input` times `unit`, or undefined if it is blank. */
export function parseNumber(input, unit = 1) {
  // Rounded, so that 1.1 times 0.01 is 0.011 and not 0.011000000000000001.
  return input.value === "" ? undefined : Number((input.valueAsNumber * unit).toPrecision(12));
}

/** Return the JSON value in `input`, or undefined if it is blank. */
export function parseJson({ name, value }) {
  try {
    return value.trim() ? JSON.parse(value) : undefined;
  } catch (error) {
    throw new ApiError({ detail: `this is not valid JSON: ${error.message}`, field: name });
  }
}
