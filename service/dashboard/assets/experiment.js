// The page of one round of an experiment.

import { buildExperimentPath, getJson } from "./api.js";
import {
  ALARM_TITLES,
  renderBadge,
  renderCard,
  renderFacts,
  renderNotice,
  renderPhaseBadges,
} from "./components.js";
import { openConcludeDialog } from "./conclude.js";
import { h } from "./dom.js";
import { createExploreSection } from "./explore.js";
import { describePlanRules } from "./forecast.js";
import { formatDuration, formatPercent } from "./format.js";
import { openFreezeDialog } from "./freeze.js";
import { renderHistory } from "./history.js";
import { renderHoldout } from "./holdout.js";
import { createPalette } from "./palette.js";
import { renderFrozenPolicies, renderPolicyMapping } from "./policy.js";
import { renderReport } from "./report.js";
import { buildHref } from "./router.js";
import { openPauseDialog, openResumeDialog } from "./steps.js";
import { describeAudience, describeVariant } from "./variants.js";

const HOLDOUT_INTERVAL_MS = 30_000;

/** Return a function that requests `path` only when its `key` differs from the last one. */
function createCachedLoader(path) {
  let cached = {};
  return async (key) => {
    if (key !== cached.key) cached = { key, value: await getJson(path) };
    return cached.value;
  };
}

/** Return `load` and `render` for round `roundNumber` of `name`, or its latest round if null. */
export function createExperimentPage(name, roundNumber, poller) {
  const updatePalette = createPalette();
  const renderExplore = createExploreSection(poller);
  const loadTimeline = createCachedLoader(buildExperimentPath(name, "timeline"));
  const loadHoldout = createCachedLoader(buildExperimentPath(name, "holdout"));

  async function load() {
    const query = roundNumber ? `?${new URLSearchParams({ round: roundNumber })}` : "";
    const detail = await getJson(`overview/${encodeURIComponent(name)}${query}`);
    const { state, report } = detail;
    const pastRound = state.past_rounds.find(({ round }) => round === Number(roundNumber));
    const counts = state.arms.map((arm) => [
      arm.trials,
      arm.successes,
      arm.metrics[state.optimize]?.total,
    ]);
    const [timeline, holdout] = await Promise.all([
      !pastRound && loadTimeline([state.etag, counts].join()),
      !pastRound &&
        state.holdout_share > 0 &&
        loadHoldout(Math.floor(Date.now() / HOLDOUT_INTERVAL_MS)),
    ]);
    // A report describes its own round's metrics, which may since have been redefined.
    const reported = new Map(
      report?.comparisons.map((row) => [row.metric, { ...row, name: row.metric }]),
    );
    const metrics = pastRound && report ? [...reported.values()] : state.metrics;
    const percentText = new Map(
      Object.entries({ ...detail.percent_text, ...report?.percent_text }),
    );
    return {
      ...detail,
      pastRound,
      timeline,
      holdout,
      metrics,
      convertSentence: (text) => percentText.get(text) ?? text,
    };
  }

  function renderCurrentRound(data) {
    const { state, summary, report, holdout, convertSentence } = data;
    const getColor = updatePalette(state);
    return [
      h(
        "div.stack",
        summary.alarms.map(({ code, message }) =>
          renderNotice("bad", ALARM_TITLES[code], convertSentence(message)),
        ),
        renderServingNotice(state),
      ),
      report && renderReport(data, state, getColor),
      renderFrozenPolicies(state, getColor),
      (!report || summary.trial_count > 0) && renderExplore(data, getColor),
      holdout && renderHoldout(holdout),
      h("div.columns.section", renderDefinition(state), renderHistory(state, state.round)),
    ];
  }

  function renderPastRound(data) {
    const { state, report, pastRound } = data;
    const { round, arms, control, plan, decision, concluded_arm: concludedArm } = pastRound;
    const getColor = updatePalette({ ...pastRound, arms: [] });
    const facts = {
      "To decide": decision,
      Arms: arms.join(", "),
      Control: control,
      ...(plan && describePlanRules(plan)),
    };
    return [
      renderNotice(
        "info",
        `Round ${round} is over`,
        `It was concluded with ${concludedArm}${plan ? "" : ", without a test"}.`,
      ),
      report && renderReport(data, pastRound, getColor),
      plan?.policy && renderPolicyMapping("The frozen policy", plan.policy, getColor),
      h(
        "div.columns.section",
        renderCard("Definition", null, renderFacts(facts)),
        renderHistory(state, round),
      ),
    ];
  }

  function render(data) {
    const { state, pastRound } = data;
    const { hypothesis, round } = pastRound ?? state;
    const badges = pastRound ? renderBadge("plain", "Past round") : renderPhaseBadges(state);
    return h(
      "div.page",
      h("a.back", { href: "#/" }, "← All experiments"),
      h(
        "div.title",
        h(
          "div",
          h("div.heading", h("h1", state.name), badges),
          hypothesis && h("p.hypothesis", hypothesis),
        ),
        !pastRound && renderActions(data, poller),
      ),
      state.round > 1 && renderRoundPicker(state, round),
      pastRound ? renderPastRound(data) : renderCurrentRound(data),
    );
  }

  return { load, render };
}

function renderRoundPicker(state, selectedRound) {
  const renderLink = ({ round }) =>
    h(
      "a",
      {
        href: buildHref(state.name, [["round", round]]),
        "aria-current": round === selectedRound && "page",
      },
      `Round ${round}${round === state.round ? " (current)" : ""}`,
    );
  return h("nav.rounds", { "aria-label": "Rounds" }, [...state.past_rounds, state].map(renderLink));
}

/** Return a notice if `state` serves one variant to everyone. */
function renderServingNotice(state) {
  const served = `${describeAudience(state)} gets ${describeVariant(state, state.concluded_arm ?? state.control)}`;
  const steps = state.history.filter(({ round }) => round === state.round);
  if (state.concluded_arm) {
    const isRolledBack =
      state.concluded_arm === state.control && steps.some(({ detail }) => detail.rolled_back);
    return renderNotice("info", isRolledBack ? "Rolled back" : "Concluded", `${served}.`);
  }
  if (steps.some(({ step }) => step === "stop"))
    return renderNotice("warn", "Stopped for harm", `${served} until you conclude.`);
  return (
    state.paused &&
    renderNotice("warn", "Paused", `${served}, and nothing is recorded until you resume.`)
  );
}

function renderActions({ state, summary }, poller) {
  const renderButton = (label, openDialog, isPrimary) =>
    h("button", { class: isPrimary && "primary", onclick: () => openDialog(poller) }, label);
  if (state.concluded_arm) {
    return h(
      "div.actions",
      renderButton(
        state.concluded_arm === state.control ? "Change the arm" : "Roll back",
        openConcludeDialog,
      ),
    );
  }
  return h(
    "div.actions",
    state.paused
      ? renderButton("Resume", openResumeDialog)
      : renderButton("Pause", openPauseDialog),
    renderButton("Conclude", openConcludeDialog, Boolean(summary.verdict)),
    state.phase === "explore" && renderButton("Freeze into a test", openFreezeDialog, true),
  );
}

function renderDefinition(state) {
  const { plan, traffic } = state;
  const facts = {
    "To decide": state.decision,
    Control: describeVariant(state, state.control),
    Metrics: state.metrics
      .map(
        ({ name, role, goal }) => `${name} (${role}${goal === "lower" ? ", lower is better" : ""})`,
      )
      .join(", "),
    Segments: Object.keys(state.segments).join(", "),
    "Personalised by": state.personalize_by.join(", "),
    "Slate size": state.slate_size > 1 && state.slate_size,
    Traffic: `${formatPercent(traffic[1] - traffic[0])} of ${state.surface}`,
    Holdout: state.holdout_share && `${formatPercent(state.holdout_share)} of units`,
    Window: state.window_seconds && formatDuration(state.window_seconds),
    "Uniform share": state.phase === "explore" && `${formatPercent(state.uniform_share)} of trials`,
    "Half-life": state.half_life_seconds && formatDuration(state.half_life_seconds),
    "Automatic freeze": state.auto_freeze_reason,
    ...(plan && describePlanRules(plan)),
  };
  return renderCard("Definition", null, renderFacts(facts));
}
