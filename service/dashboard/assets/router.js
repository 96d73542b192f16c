// The URL holds a page's name and query, and the history entry its scroll position.

/** Return the experiment's `name`, empty for the registry, and the `query` of "#/NAME?QUERY". */
export function parseRoute() {
  const [, name, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { name, query: new URLSearchParams(query) };
}

/** Return the link to the experiment `name` with the non-empty `entries` as its query. */
export function buildHref(name, entries = []) {
  const query = String(new URLSearchParams(entries.filter(([, value]) => value)));
  return `#/${name}${query && `?${query}`}`;
}

/** Set each key of `changes`, to a value or a list of values, in this history entry's query. */
export function updateQuery(changes) {
  const { name, query } = parseRoute();
  const unchanged = [...query].filter(([key]) => !(key in changes));
  const changed = Object.entries(changes).flatMap(([key, values]) =>
    [values].flat().map((value) => [key, value]),
  );
  history.replaceState(history.state, "", buildHref(name, [...unchanged, ...changed]));
}

/** Scroll to the position stored in this history entry, and keep it stored until `signal` aborts. */
export function restoreScroll(signal) {
  history.scrollRestoration = "manual";
  scrollTo(0, history.state?.scrollY ?? 0);
  const storeScroll = () => history.replaceState({ scrollY }, "");
  for (const type of ["scrollend", "click", "beforeunload"]) {
    addEventListener(type, storeScroll, { signal, capture: type === "click" });
  }
}
