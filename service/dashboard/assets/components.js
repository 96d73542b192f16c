// The components that several pages use.

import { getApiKey } from "./api.js";
import { h, svg } from "./dom.js";
import { formatProbability } from "./format.js";

export const PHASE_LABELS = { explore: "Exploring", confirm: "Confirming", concluded: "Concluded" };
export const VERDICT_TONES = {
  ship: "good",
  keep_control: "info",
  inconclusive: "warn",
  invalid: "bad",
};
export const ALARM_TITLES = {
  sample_ratio: "Broken split",
  harm: "Signs of harm",
  suspended: "Arm suspended",
  late_rewards: "Late rewards",
  covariate_imbalance: "Unbalanced covariate",
  dominant_unit: "Dominant unit",
  no_rewards: "No rewards",
};

export const renderBadge = (tone, text) => h(`span.badge.${tone}`, text);
export const renderNotice = (tone, title, ...text) =>
  h(`p.notice.${tone}`, title && h("strong", `${title}. `), text);
export const renderCard = (title, help, ...content) =>
  h("section.card", h("h3", title), help && h("p.help", help), content);
export const renderSectionTitle = (title, help) =>
  h("div.section", h("h2", title), h("p.help", help));
export const renderEmptyState = (title, text, ...content) =>
  h("div.card.empty", h("h2", title), h("p.muted", text), content);
export const renderArmName = (name, color, ...badges) =>
  h("span.arm", h(`span.dot.${color}`), h("span", h("bdi", name), badges));

export function renderPhaseBadges({ phase, paused }) {
  return h(
    "span.badges",
    renderBadge(phase, PHASE_LABELS[phase]),
    paused && renderBadge("warn", "Paused"),
  );
}

export function formatVerdict({ verdict, winner, control }) {
  return {
    ship: `Ship ${winner}`,
    keep_control: `Keep ${control}`,
    inconclusive: "Inconclusive",
    invalid: "Invalid test",
  }[verdict];
}

/** Return the evidence for the leader of an experiment's `summary`. */
export function describeLead({ p_best: pBest, p_beats_control: pBeatsControl }) {
  return pBest === null
    ? `${formatProbability(pBeatsControl)} chance of beating control`
    : `${formatProbability(pBest)} chance of being best`;
}

export function renderStat(label, value, note) {
  return h(
    "div.stat",
    h("dt", label),
    h("dd", h("strong", { title: value }, value), h("span", note)),
  );
}

/** Return a definition list of the entries of `facts` that have a value. */
export function renderFacts(facts) {
  const entries = Object.entries(facts).filter(([, value]) => value);
  return h(
    "dl.facts",
    entries.map(([term, value]) => [h("dt", term), h("dd", value)]),
  );
}

/** Return a curl command that posts `body` to `path`. */
export function renderCurlCommand(path, body) {
  const lines = [
    `curl ${new URL(path, location.href)}`,
    ...(getApiKey() ? ['-H "Authorization: Bearer $KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-d '${JSON.stringify(body)}'`,
  ];
  return h("pre", lines.join(" \\\n  "));
}

export const createNameColumn = (title, renderCell) => ({ title, className: "name", renderCell });
export const createTextColumn = (title, renderCell) => ({ title, className: "text", renderCell });
export const createNumberColumn = (title, renderCell) => ({
  title,
  className: "number",
  renderCell,
});

/** Return a table of `rows`. A column is {title, className, renderCell, header}, or falsy to omit it. */
export function renderTable(columns, rows, getKey = () => null) {
  const present = columns.filter(Boolean);
  const headers = present.map(({ title, header, className }) =>
    h("th", { scope: "col", class: className }, header ?? title),
  );
  const renderCells = (row) =>
    present.map(({ title, renderCell, className }) =>
      h("td", { class: className, "data-title": title }, renderCell(row)),
    );
  return h(
    "table",
    h("thead", h("tr", headers)),
    h(
      "tbody",
      rows.map((row) => h("tr", { "data-key": getKey(row) }, renderCells(row))),
    ),
  );
}

/** Return a labelled bar that is filled to `fraction`. */
export function renderMeter(label, text, fraction, color) {
  const fill = svg("rect", { width: `${100 * Math.min(fraction, 1)}%`, height: "100%", rx: 3 });
  return h(
    "div.meter",
    h("span", label),
    h("span.muted", text),
    svg(`svg.bar.${color}`, { "aria-hidden": "true" }, fill),
  );
}
