// A test's verdict, and the criteria and guardrails behind it.

import { formatVerdict, renderBadge, renderCard, VERDICT_TONES } from "./components.js";
import { h } from "./dom.js";

const VERDICT_SUMMARIES = {
  ship: "It beats control by enough to matter, and passes every check.",
  keep_control: "The test shows no gain that is worth shipping.",
  inconclusive: "The test neither backs a change nor rules one out.",
  invalid: "The data is faulty, so no comparison can be trusted.",
};
const CRITERION_TITLES = {
  no_harm: "Does no harm",
  statistical: "Better than control",
  practical: "Large enough to matter",
  consistent: "Holds over time and segments",
  safe: "Within the guardrails",
};
const GUARDRAIL_BADGES = {
  within: ["good", "Within"],
  beyond: ["bad", "Breached"],
  unproven: ["warn", "Unproven"],
};

const formatGuardrailName = ({ metric, segment, value }) =>
  segment ? `${metric} where ${segment} is ${value ?? "not given"}` : metric;

function summarizeVerdict({ verdict, criteria, guardrails }) {
  const harmfulArms = criteria
    .filter(({ name, passed }) => name === "no_harm" && passed === false)
    .map(({ arm }) => arm);
  if (!harmfulArms.length || !["keep_control", "inconclusive"].includes(verdict))
    return VERDICT_SUMMARIES[verdict];
  const describeHarm = (arm) => {
    const breach = guardrails.find(
      (guardrail) => guardrail.arm === arm && guardrail.status === "beyond",
    );
    return breach
      ? `${arm} does harm: it breaches the guardrail on ${formatGuardrailName(breach)}.`
      : `${arm} does harm.`;
  };
  return harmfulArms.map(describeHarm).join(" ");
}

/** Return the verdict of the report in `context`, with the reasons that no alarm already shows. */
export function renderVerdict({
  round,
  report,
  primaryRows,
  units,
  confidence,
  displayedAlarms,
  convertSentence,
}) {
  const winner = primaryRows.find(({ arm }) => arm === report.winner);
  // The criteria list the reasons for shipping.
  const duplicates = [
    ...displayedAlarms.map(({ message }) => message),
    ...(winner ? report.criteria.map(({ sentence }) => sentence) : []),
  ];
  // The last reason of a running test is its forecast, which does not hold during a pause.
  const reasons = (
    round.paused && !report.verdict ? report.reasons.slice(0, -1) : report.reasons
  ).filter((reason) => !duplicates.includes(reason));
  const means = winner && [winner.mean, winner.mean_control];
  return h(
    `section.card.verdict.${VERDICT_TONES[report.verdict] ?? "plain"}`,
    h(
      "p.overline",
      report.verdict ? "Verdict" : `The test is ${round.paused ? "paused" : "running"}`,
    ),
    h("h2", { "aria-live": "polite" }, formatVerdict(report) ?? "No verdict yet"),
    h("p", summarizeVerdict(report)),
    winner &&
      h(
        "p.muted",
        `On ${winner.metric} it has ${units.formatLevel(winner.mean, means)}, against ${units.formatLevel(winner.mean_control, means)} for ${report.control}. `,
        `The effect is ${units.formatEffect(winner.effect)}, with a ${confidence} interval of ${units.formatInterval(winner.ci)}.`,
      ),
    h(
      "div.reasons",
      reasons.map((reason) => h("p.muted", convertSentence(reason))),
    ),
  );
}

const renderCheck = (badge, title, text) =>
  h("li", renderBadge(...badge), h("div", h("b", title), h("small", text)));

/** Return the criteria for the selected challenger, or withhold them if the test is invalid. */
export function renderCriteria({ report, arm, isInvalid, convertSentence }) {
  const title = "What shipping takes";
  if (isInvalid)
    return renderCard(
      title,
      "The criteria are withheld, because the test is invalid. Fix the cause and test again in a new round.",
    );
  const selectBadge = ({ passed, name }) => {
    if (passed === null) return ["plain", "Unknown"];
    if (passed) return ["good", report.verdict ? "Yes" : "So far"];
    return report.verdict || name === "no_harm" ? ["bad", "No"] : ["plain", "Not yet"];
  };
  const renderCriterion = (criterion) =>
    renderCheck(
      selectBadge(criterion),
      CRITERION_TITLES[criterion.name],
      convertSentence(criterion.sentence),
    );
  return renderCard(
    title,
    null,
    h(
      "ul.checks",
      report.criteria.filter((criterion) => criterion.arm === arm).map(renderCriterion),
    ),
  );
}

/** Return the selected challenger's guardrails, breaches first. An invalid test shows only those. */
export function renderGuardrails({ report, arm, isInvalid, convertSentence }) {
  const isBreached = ({ status }) => status === "beyond";
  const guardrails = report.guardrails
    .filter((guardrail) => guardrail.arm === arm && (!isInvalid || isBreached(guardrail)))
    .sort((a, b) => isBreached(b) - isBreached(a));
  const renderGuardrail = (guardrail) => {
    const isOverall =
      !guardrail.segment &&
      guardrails.some(({ metric, segment }) => segment && metric === guardrail.metric);
    return renderCheck(
      GUARDRAIL_BADGES[guardrail.status],
      formatGuardrailName(guardrail) + (isOverall ? " overall" : ""),
      convertSentence(guardrail.sentence),
    );
  };
  return (
    guardrails.length > 0 &&
    renderCard("Guardrails", null, h("ul.checks", guardrails.map(renderGuardrail)))
  );
}
