// The page that lists experiments. Its filters and page cursors are in the URL.

import { getJson } from "./api.js";
import {
  ALARM_TITLES,
  createNameColumn,
  createNumberColumn,
  createTextColumn,
  describeLead,
  formatVerdict,
  PHASE_LABELS,
  renderBadge,
  renderCurlCommand,
  renderEmptyState,
  renderPhaseBadges,
  renderTable,
  VERDICT_TONES,
} from "./components.js";
import { openCreateDialog } from "./create.js";
import { h } from "./dom.js";
import { renderSelect } from "./fields.js";
import { formatCount, formatQuantity, MISSING } from "./format.js";
import { buildHref, parseRoute, updateQuery } from "./router.js";

const DEBOUNCE_MS = 250;

const COLUMNS = [
  createNameColumn("Experiment", (row) => [
    h("a", { href: buildHref(row.name) }, row.name),
    h("small.clamp", row.hypothesis),
  ]),
  { title: "Phase", renderCell: renderPhaseBadges },
  createTextColumn("Leader", renderLeader),
  createTextColumn("Status", renderStatus),
  createNumberColumn("Arms", (row) => formatCount(row.arm_count)),
  createNumberColumn("Trials", (row) => (row.trial_count ? formatCount(row.trial_count) : MISSING)),
];

/** Return the registry's `load` and `render`. `poller` calls `load`. */
export function createRegistryPage(poller) {
  let timer;

  function load() {
    const { query } = parseRoute();
    const parameters = {
      search: query.get("search"),
      phase: query.get("phase"),
      after: query.getAll("after").at(-1),
    };
    return getJson(
      `overview?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`,
    );
  }

  function setFilter({ target }) {
    updateQuery({ [target.name]: target.value, after: [] });
    clearTimeout(timer);
    timer = setTimeout(() => poller.refresh(), DEBOUNCE_MS);
  }

  function renderPageButton(label, cursors) {
    async function onclick() {
      updateQuery({ after: cursors });
      await poller.refresh();
      scrollTo(0, 0);
    }
    return h("button", { onclick, disabled: !cursors }, label);
  }

  function render({ experiments, next }) {
    const { query } = parseRoute();
    const cursors = query.getAll("after");
    const search = {
      type: "search",
      name: "search",
      value: query.get("search"),
      placeholder: "Search",
      "aria-label": "Search experiments",
      oninput: setFilter,
    };
    const phases = [["", "Any phase"], ...Object.entries(PHASE_LABELS)];
    return h(
      "div.page.registry",
      h(
        "div.title",
        h("h1", "Experiments"),
        h(
          "div.actions",
          h("input", search),
          renderSelect(phases, query.get("phase"), {
            name: "phase",
            "aria-label": "Phase",
            oninput: setFilter,
          }),
          h("button.primary", { onclick: () => openCreateDialog(poller) }, "New experiment"),
        ),
      ),
      experiments.length
        ? h(
            "div.card",
            renderTable(COLUMNS, experiments, (row) => row.name),
          )
        : renderEmptyRegistry(query.size > 0),
      Boolean(next || cursors.length) &&
        h(
          "nav.actions",
          { "aria-label": "Pages" },
          renderPageButton("Previous", cursors.length > 0 && cursors.slice(0, -1)),
          renderPageButton("Next", next && [...cursors, next]),
        ),
    );
  }

  return { load, render };
}

function renderLeader(row) {
  const renderName = (name, note) => [h("bdi.clamp", name), h("small", note)];
  if (row.concluded_arm) return renderName(row.concluded_arm, "now served");
  if (row.phase === "confirm") {
    const { length } = row.challengers;
    const size = row.unit_count === null ? "" : ` of ${formatQuantity(row.unit_count, "unit")}`;
    return renderName(
      length > 1 ? formatQuantity(length, "challenger") : row.challengers[0],
      `in a test${size}`,
    );
  }
  return row.leader ? renderName(row.leader, describeLead(row)) : h("small", "None yet");
}

function renderStatus(row) {
  if (row.challengers.length && row.unit_count === null) return h("small", "Checking…");
  const titles = [...new Set(row.alarms.map(({ code }) => ALARM_TITLES[code]))];
  if (!titles.length && !row.verdict) return h("small", "No alarms");
  return h(
    "span.badges",
    titles.map((title) => renderBadge("bad", title)),
    row.verdict && renderBadge(VERDICT_TONES[row.verdict], formatVerdict(row)),
  );
}

function renderEmptyRegistry(isFiltered) {
  if (isFiltered) return renderEmptyState("Nothing matches", "Try fewer words, or any phase.");
  return renderEmptyState(
    "No experiments yet",
    "Create one here or through the API. To watch one run on synthetic shoppers, try “pullarm demo”.",
    renderCurlCommand("v1/experiments", { name: "home-ranker", arms: ["baseline", "two-tower"] }),
  );
}
