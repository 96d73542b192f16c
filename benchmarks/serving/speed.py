"""Requests a second and latency, beside the textbook service on the same Redis.

    python -m benchmarks.serving.speed [--private] [--seconds 3] [--rounds 5] [MEASURE ...]

Only what was recorded counts. Each measure follows straight on the one that it is judged against,
so that a machine whose speed drifts slows both. Medians over the rounds are printed.
`--private` puts Pullarm on its private Redis, which syncs every write. Needs Linux and wrk.
"""

import argparse
import json
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.serving.rig import (
    ON_LOAD_CORE,
    run_wrk,
    start_baseline,
    start_pullarm,
    wait_for_drain,
)
from tests.support.redis_server import RedisServer

LARGE_PLAN = {"mde": 0.001, "baseline": 0.05, "winner": "arm-1"}


def build_arm_names(count):
    return [f"arm-{number}" for number in range(count)]


class Bench:
    """Each method `measure_NAME` implements the measure NAME."""

    def __init__(self, server, baseline_url, store, directory, seconds):
        self.server, self.baseline_url, self.store = server, baseline_url, store
        self.directory, self.seconds = directory, seconds
        self.name = ""

    def run_measure(self, measure, name):
        """Return the rate and the `Load` of `measure` on the new experiment `name`."""
        self.name = name
        return getattr(self, f"measure_{measure}")()

    def measure_baseline(self, connections=64):
        load = run_wrk(
            self.baseline_url, "choose", self.name, connections=connections, seconds=self.seconds
        )
        return sum(map(int, self.store.hvals(f"baseline:{self.name}"))) / load.seconds, load

    def measure_baseline_alone(self):
        return self.measure_baseline(connections=1)

    def measure_choose(self, arm_count=10, **load):
        self.server.create(self.name, build_arm_names(arm_count))
        return self._run_load(**load)

    def measure_choose_alone(self):
        return self.measure_choose(connections=1)

    def measure_batch(self):
        return self.measure_choose(kind="batch")

    def measure_reward(self, kind="reward", **definition):
        self.server.create(self.name, build_arm_names(10), **definition)
        units = [{"unit_id": unit} for unit in range(40_000 * self.seconds)]
        ids = [each["decision_id"] for each in self.server.post_batch(f"{self.name}/choose", units)]
        wait_for_drain(self.server)
        return self._run_load(kind, detail=self._write_lines(filter(None, ids)))

    def measure_valued_reward(self):
        return self.measure_reward("valued_reward", metrics=[{"name": "revenue", "kind": "sum"}])

    def measure_per_request(self):
        self.server.create(self.name, build_arm_names(10), sticky=False)
        return self._run_load()

    def measure_confirm(self):
        self.server.create(self.name, build_arm_names(10))
        self.server.post(f"{self.name}/freeze", **LARGE_PLAN)
        return self._run_load()

    def measure_thousand_arms(self):
        return self.measure_choose(1_000)

    def measure_eligible(self):
        """20 of 100 arms, with more sets than requests."""
        names, draw = build_arm_names(100), random.Random(0).sample
        sets = (json.dumps(draw(names, 20)) for _ in range(40_000 * self.seconds))
        return self.measure_choose(100, kind="eligible", detail=self._write_lines(sets))

    def measure_many_experiments(self):
        """50 busy among 1,000, which then stay for the rest of the run."""
        for number in range(1_000):
            self.server.create(f"busy-{number}", build_arm_names(10))
        self.name = "busy-"
        return self._run_load("many", detail=50)

    def _write_lines(self, lines):
        path = self.directory / "lines"
        path.write_text("\n".join(lines))
        return path

    def _run_load(self, kind="choose", connections=64, detail=""):
        before = self._count_recorded()
        load = run_wrk(
            self.server.url,
            kind,
            self.name,
            connections=connections,
            seconds=self.seconds,
            detail=detail,
        )
        recorded = self._count_recorded() - before
        wait_for_drain(self.server)
        return recorded / load.seconds, load

    def _count_recorded(self):
        return sum(
            self.server.get_samples("pullarm_decisions_total", reason="sampled")
            + self.server.get_samples("pullarm_decisions_total", reason="split")
            + self.server.get_samples("pullarm_rewards_total", status="recorded")
        )


# Each measure is compared with the measure named here, and any other with `choose`.
REFERENCE_MEASURES = {
    "choose": "baseline",
    "choose_alone": "baseline_alone",
    "batch": "baseline",
    "many_experiments": "baseline",
    "valued_reward": "reward",
}
MEASURES = [
    name.removeprefix("measure_")
    for name in vars(Bench)
    if name.startswith("measure_") and "baseline" not in name
]


def measure_round(measures, seconds, private, flush_seconds):
    """Yield each of `measures` with its rate and latencies, then those of its reference."""
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        RedisServer(Path(temporary_directory, "redis"), prefix=ON_LOAD_CORE) as redis,
        start_baseline(redis.url) as baseline_url,
        start_pullarm(
            Path(temporary_directory, "data"), None if private else redis.url, flush_seconds
        ) as server,
    ):
        bench = Bench(server, baseline_url, redis.client, Path(temporary_directory), seconds)

        def run_measure(measure, name):
            rate, load = bench.run_measure(measure, name)
            return rate, load.median_us, load.p99_us

        for measure in measures:
            reference = run_measure(REFERENCE_MEASURES.get(measure, "choose"), f"before-{measure}")
            yield measure, (*run_measure(measure, measure), *reference)


def format_row(measure, rounds):
    rate, median_us, p99_us, reference_rate, reference_median_us, _ = map(
        median, zip(*rounds, strict=True)
    )
    ratios = sorted(each[0] / each[3] for each in rounds)
    return (
        f"| `{measure}` | {rate:,.0f} | {median_us:,.0f} | {p99_us:,.0f} "
        f"| `{REFERENCE_MEASURES.get(measure, 'choose')}` "
        f"| {reference_rate:,.0f} | {reference_median_us:,.0f} "
        f"| {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}) |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=", ".join(MEASURES))
    parser.add_argument("--private", action="store_true")
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--flush-seconds", type=int, default=1, help="of the event log")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"no measure is named {min(unknown)!r}")
    measures = [measure for measure in MEASURES if measure in (options.measures or MEASURES)]

    results = defaultdict(list)
    for _ in range(options.rounds):
        for measure, figures in measure_round(
            measures, options.seconds, options.private, options.flush_seconds
        ):
            results[measure].append(figures)
    print("| Measure | A second | Median µs | p99 µs | Beside | A second | Median µs | Ratio |")
    print("|---|--:|--:|--:|---|--:|--:|--:|")
    for measure, rounds in results.items():
        print(format_row(measure, rounds))


if __name__ == "__main__":
    main()
