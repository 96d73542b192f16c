"""Takes real headline tests through the real server, from explore to a verdict.

python -m benchmarks.upworthy_live upworthy.csv

The file has the columns test_id, arm, impressions, clicks and cache_fault. Its data is from Matias,
Munger, Aubin Le Quere and Ebersole (2021), The Upworthy Research Archive, CC BY 4.0.
"""

import argparse
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from prometheus_client.parser import text_string_to_metric_families

from bandit.log import read_log
from tests.support.server import EXPERIMENTS, Server, wait_until

VISITORS, BATCH, BATCH_SECONDS = 200_000, 1_000, 0.2
LATE_SHARE, DUPLICATE_SHARE, MAX_DELAY_SECONDS = 0.2, 0.1, 3
WINDOW_SECONDS, LATENESS_SECONDS = 10, 15
CONCURRENT_TESTS = 5
MIN_REFRESHES, MAX_REGRET_SHARE = 40, 0.2


@dataclass(frozen=True)
class Outcome:
    name: str
    rates: np.ndarray
    refreshes: int
    regret: float
    gauge: float
    verdict: str
    winner: int | None
    effect: float | None
    ci: list[float] | None
    expected_counts: Counter
    mismatches: list[str]

    @property
    def even_regret(self):
        return VISITORS * (self.rates.max() - self.rates.mean())


class Site:
    """One test's visitors and clicks, with the sender's own count of them."""

    def __init__(self, server, name, rates, seed):
        self.server, self.name, self.rates = server, name, rates
        self.rng = np.random.default_rng([seed, int(name, 16)])
        self.expected_counts = Counter()
        self.propensities = defaultdict(set)
        self.visitors = 0
        self.unsent = []  # when each reward is due, and the reward

    def serve_batch(self):
        """Serve a batch of new visitors, and return whether all of them were recorded."""
        units = [{"unit_id": f"visitor-{self.visitors + n}"} for n in range(BATCH)]
        self.visitors += BATCH
        decisions = self.server.post_batch(f"{self.name}/choose", units)
        assert {each["reason"] for each in decisions} <= {"sampled", "split", "closed"}
        decisions = [each for each in decisions if each["recorded"]]
        for decision, uniform in zip(decisions, self.rng.random(len(decisions)), strict=True):
            phase, arm = decision["phase"], decision["arm"]
            self.expected_counts["decision", phase, arm] += 1
            self.propensities[phase, arm].add(decision["propensity"])
            if uniform < self.rates[int(arm)]:
                self._queue_reward(decision)
        self.send_rewards()
        return len(decisions) == BATCH

    def _queue_reward(self, decision):
        self.expected_counts["reward", decision["phase"], decision["arm"]] += 1
        now = datetime.now(UTC).isoformat()
        reward = {"decision_id": decision["decision_id"], "occurred_at": now}
        is_late, is_duplicated = self.rng.random(2) < (LATE_SHARE, DUPLICATE_SHARE)
        delay, second_delay = self.rng.uniform(0, MAX_DELAY_SECONDS, 2)
        self.unsent.append((time.monotonic() + is_late * delay, reward))
        if is_duplicated:
            self.expected_counts["duplicate"] += 1
            self.unsent.append((time.monotonic() + second_delay, reward))

    def send_rewards(self):
        now = time.monotonic()
        due = [reward for at, reward in self.unsent if at <= now]
        self.unsent = [(at, reward) for at, reward in self.unsent if at > now]
        self.server.post_batch(f"{self.name}/reward", due)


def run_test(server, name, rates, seed):
    site = Site(server, name, rates, seed)
    arms = [str(arm) for arm in range(len(rates))]
    server.create(name, arms, window_seconds=WINDOW_SECONDS, lateness_seconds=LATENESS_SECONDS)
    while site.visitors < VISITORS:
        next_at = time.monotonic() + BATCH_SECONDS
        site.serve_batch()
        time.sleep(max(0, next_at - time.monotonic()))
    # Each new propensity of an arm shows a new allocation, so this is a lower bound.
    refreshes = max(map(len, site.propensities.values())) - 1

    # Explore's late rewards are still on their way, and must stay out of the test.
    plan = {"mde": rates[0] / 4, "min_duration_seconds": 0}
    frozen = server.http.post(f"{EXPERIMENTS}/{name}/freeze", json=plan)
    assert frozen.is_success or frozen.json()["code"] == "control_leads", frozen.text
    while frozen.is_success and site.serve_batch():
        pass
    while site.unsent:
        time.sleep(BATCH_SECONDS)
        site.send_rewards()

    report, comparison = None, {}
    if frozen.is_success:
        time.sleep(WINDOW_SECONDS + LATENESS_SECONDS - MAX_DELAY_SECONDS)
        wait_until(lambda: server.get(name)["verdict"], 60)
        report = server.get(f"{name}/report")
        (comparison,) = report["comparisons"]
    wait_until(
        lambda: server.get_samples("pullarm_log_backlog_events", experiment=name) == [0], 120
    )
    served = np.array([site.expected_counts["decision", "explore", arm] for arm in arms])
    return Outcome(
        name=name,
        rates=rates,
        refreshes=refreshes,
        regret=served @ (rates.max() - rates),
        gauge=server.get_samples("pullarm_expected_regret", experiment=name)[0],
        verdict=report["verdict"] if report else "control_leads",
        winner=int(comparison["arm"]) if report else None,
        effect=comparison.get("effect"),
        ci=comparison.get("ci"),
        expected_counts=site.expected_counts,
        mismatches=find_mismatches(server, name, report, site.expected_counts),
    )


def find_mismatches(server, name, report, expected_counts):
    """Return where Redis, the log or /metrics differs from `expected_counts`."""
    events = Counter({key: n for key, n in expected_counts.items() if key != "duplicate"})
    # The reward counter has no phase and no arm.
    counters = Counter({key: n for key, n in events.items() if key[0] == "decision"})
    counters["recorded"] = events.total() - counters.total()
    counters["duplicate"] = expected_counts["duplicate"]
    sources = {
        "Redis": (count_in_redis(server.get(name), report), events),
        "the log": (count_in_log(server.log_dir / name), events),
        "/metrics": (count_in_metrics(server, name), counters),
    }
    return [
        f"{name}: {source} has {actual[key]} for {key}, and the sender {expected[key]}"
        for source, (actual, expected) in sources.items()
        for key in actual.keys() | expected.keys()
        if actual[key] != expected[key]
    ]


def count_in_redis(state, report):
    actual = Counter()
    for arm in state["arms"]:
        actual["decision", "explore", arm["name"]] = arm["trials"]
        actual["reward", "explore", arm["name"]] = arm["successes"]
    for mean in report["means"] if report else ():
        actual["decision", "confirm", mean["arm"]] = report["units"][mean["arm"]]
        actual["reward", "confirm", mean["arm"]] = round(mean["n"] * mean["mean"])
    return actual


def count_in_log(directory):
    groups = read_log(directory).group_by("event", "phase", "arm").len().collect()
    return Counter({row[:3]: row[3] for row in groups.iter_rows()})


def count_in_metrics(server, name):
    actual = Counter()
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for series, labels, value, *_ in family.samples:
            if labels.get("experiment") != name:
                continue
            if series == "pullarm_decisions_total" and labels["reason"] != "closed":
                actual["decision", labels["phase"], labels["arm"]] += value
            elif series == "pullarm_rewards_total":
                actual[labels["status"]] += value
    return actual


def choose_tests(path, count, seed):
    """Return the id and the arms' click rates of `count` random tests in `path`."""
    rows = pl.read_csv(path, schema_overrides={"test_id": pl.String}).filter(cache_fault=0)
    rate = (pl.col("clicks") / pl.col("impressions")).sort_by("arm")
    tests = rows.group_by("test_id").agg(rate).sort("test_id").rows()
    chosen = np.random.default_rng(seed).choice(len(tests), count, replace=False)
    return [(tests[index][0], np.array(tests[index][1])) for index in sorted(chosen)]


def run_concurrently(tests, seed):
    with (
        TemporaryDirectory() as directory,
        Server(directory, "--deadline-ms", 20_000) as server,
        ThreadPoolExecutor(len(tests)) as pool,
    ):
        return list(pool.map(lambda test: run_test(server, *test, seed), tests))


def print_summary(outcomes):
    """Print `outcomes`, and return whether they meet the targets."""
    print(
        "| Test | Arms | Refreshes | Regret | Gauge | Even split | Control's rate "
        "| True effect | Measured (95% interval) | Outcome |"
    )
    print("|---" * 10 + "|")
    for each in outcomes:
        tested = each.rates[1:].max() if each.winner is None else each.rates[each.winner]
        measured = ""
        if each.ci:
            low, high = (100 * end for end in each.ci)
            measured = f"{100 * each.effect:+.2f} ({low:+.2f} to {high:+.2f})"
        print(
            f"| {each.name[-8:]} | {len(each.rates)} | {each.refreshes} | {each.regret:.0f} "
            f"| {each.gauge:.0f} | {each.even_regret:.0f} | {100 * each.rates[0]:.2f} "
            f"| {100 * (tested - each.rates[0]):+.2f} | {measured} | `{each.verdict}` |"
        )
    regret, gauge, even = (
        sum(getattr(each, figure) for each in outcomes)
        for figure in ("regret", "gauge", "even_regret")
    )
    print(f"\nRegret {regret:,.0f} clicks, {regret / even:.1%} of the even split's {even:,.0f}.")
    print(f"The gauge says {gauge:,.0f}.")
    totals = Counter()
    for each in outcomes:
        for key, count in each.expected_counts.items():
            totals[key if key == "duplicate" else f"{key[1]} {key[0]}"] += count
    print(", ".join(f"{count:,} {kind}s" for kind, count in totals.items()))
    faults = [fault for each in outcomes for fault in each.mismatches]
    print("\n".join(faults) or "Redis, /metrics, the log and the sender agree exactly.")
    refreshes = min(each.refreshes for each in outcomes)
    return not faults and regret < MAX_REGRET_SHARE * even and refreshes >= MIN_REFRESHES


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file")
    parser.add_argument("--tests", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tests = choose_tests(arguments.file, arguments.tests, arguments.seed)
    outcomes = [
        outcome
        for start in range(0, len(tests), CONCURRENT_TESTS)
        for outcome in run_concurrently(tests[start : start + CONCURRENT_TESTS], arguments.seed)
    ]
    sys.exit(0 if print_summary(outcomes) else "A target was missed.")


if __name__ == "__main__":
    main()
