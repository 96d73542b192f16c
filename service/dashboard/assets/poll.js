// Repeats a request while the page is open and visible.

const MIN_INTERVAL_MS = 2_000;
const MAX_INTERVAL_MS = 30_000;
const INTERVAL_PER_LATENCY = 20; // so that one tab takes about 5% of a worker at most
const LATENCY_SAMPLE_COUNT = 3;

/** Calls `load` until `signal` aborts, and `onUpdate` after the latest call has settled. */
export class Poller {
  data = null;
  error = null;
  updatedAt = null;
  pendingSince = null;
  #options;
  #timer;
  #latestRequest;
  #latencies = Array(LATENCY_SAMPLE_COUNT).fill(0);

  constructor(options) {
    this.#options = options;
    document.addEventListener("visibilitychange", this.#refreshIfVisible, {
      signal: options.signal,
    });
  }

  #refreshIfVisible = () => document.hidden || this.refresh();

  async refresh() {
    const { load, onUpdate, signal } = this.#options;
    clearTimeout(this.#timer);
    if (signal.aborted) return;
    const startedAt = Date.now();
    this.pendingSince ??= startedAt;
    const request = (this.#latestRequest = load());
    const [{ value, reason }] = await Promise.allSettled([request]);
    if (request !== this.#latestRequest || signal.aborted) return;

    [this.error, this.pendingSince] = [reason, null];
    if (!reason) [this.data, this.updatedAt] = [value, Date.now()];
    // The minimum of the recent latencies follows the cost of the request, and ignores a stall.
    this.#latencies = [...this.#latencies.slice(1), reason ? 0 : Date.now() - startedAt];
    const interval = Math.max(INTERVAL_PER_LATENCY * Math.min(...this.#latencies), MIN_INTERVAL_MS);
    if (!reason?.needsKey)
      this.#timer = setTimeout(this.#refreshIfVisible, Math.min(interval, MAX_INTERVAL_MS));
    onUpdate();
  }
}
