// Opens the page that the URL names, polls its data, and reports errors and stale data.

import { ApiError, clearApiKey, getApiKey, setApiKey } from "./api.js";
import { renderEmptyState } from "./components.js";
import { h, requestRender, updateChildren } from "./dom.js";
import { createExperimentPage } from "./experiment.js";
import { renderKeyField } from "./fields.js";
import { formatDuration, formatSentence } from "./format.js";
import { Poller } from "./poll.js";
import { createRegistryPage } from "./registry.js";
import { parseRoute, restoreScroll } from "./router.js";

const STALL_MS = 3_000;
const MIN_DISPLAYED_AGE_MS = 5_000;

const main = document.querySelector("main");
const clearKeyButton = document.querySelector("#forget-key");
let controller, poller, page;

function openPage() {
  controller?.abort();
  const { signal } = (controller = new AbortController());
  document.querySelector("dialog:not([aria-busy])")?.close();
  const { name, query } = parseRoute();
  let isScrollRestored = false;

  function onUpdate() {
    if (poller.error && !(poller.error instanceof ApiError)) throw poller.error;
    requestRender();
    main.querySelector("#key")?.focus();
    if (poller.data && !isScrollRestored) restoreScroll(signal);
    isScrollRestored = Boolean(poller.data);
  }

  poller = new Poller({ load: () => page.load(), onUpdate, signal });
  page = name ? createExperimentPage(name, query.get("round"), poller) : createRegistryPage(poller);
  document.title = name ? `${name} · Pullarm` : "Pullarm";
  requestRender();
  poller.refresh();
}

const hasUsableData = ({ data, error }) => data && !error?.needsKey && error?.status !== 404;

function renderPage() {
  const { data, error } = poller;
  if (hasUsableData(poller)) return page.render(data);
  if (!error) return h("p.muted", "Loading…");
  if (error.needsKey) return renderKeyForm(error);
  const message = formatSentence(error.message);
  if (error.isOutcomeUnknown)
    return renderEmptyState("This page cannot be loaded", `${message} Trying again…`);
  const title = error.code === "experiment_not_found" ? "No such experiment" : "No such page";
  return renderEmptyState(title, message, h("a", { href: "#/" }, "See all experiments"));
}

function updateDataAge() {
  const { error, pendingSince, updatedAt } = poller;
  const ageMs = hasUsableData(poller) ? Date.now() - updatedAt : null;
  const age = formatDuration(ageMs / 1000);
  const isStalled = pendingSince && Date.now() - pendingSince >= STALL_MS;
  const cause = error ? formatSentence(error.message) : "The server is slow to answer.";
  updateChildren(
    document.querySelector("#age"),
    ageMs >= MIN_DISPLAYED_AGE_MS && `Updated ${age} ago`,
  );
  updateChildren(
    document.querySelector("#connection"),
    ageMs !== null &&
      (error || isStalled) &&
      h(
        "p.notice.warn",
        cause,
        h("span", { "aria-live": "off" }, ageMs >= 1_000 && ` These figures are ${age} old.`),
        " Still trying…",
      ),
  );
}

function renderKeyForm(error) {
  const onsubmit = (event) => {
    event.preventDefault();
    setApiKey(event.target.elements.key.value);
    openPage();
  };
  const message = error.code === "forbidden" ? "That key may not read." : "That key is not valid.";
  return h(
    "form.card.key-form",
    { onsubmit },
    h("h1", "This server needs a key"),
    h("p.muted", "The read key shows everything. Changes need the admin key."),
    renderKeyField("Key"),
    getApiKey() && h("p.notice.bad", { role: "alert" }, message),
    h("button.primary", "Open the dashboard"),
  );
}

clearKeyButton.onclick = () => {
  clearApiKey();
  openPage();
};
addEventListener("render", () => {
  clearKeyButton.hidden = !getApiKey();
  updateChildren(main, renderPage());
  updateDataAge();
});
addEventListener("hashchange", () => {
  openPage();
  main.focus({ preventScroll: true });
});
setInterval(updateDataAge, 1_000);
openPage();
