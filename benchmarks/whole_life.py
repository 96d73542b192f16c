"""Changing arms and eligibility, through a real server.

python -m benchmarks.whole_life [new_arm] [retirement] [eligibility] [propensities] [--runs 5]
"""

import argparse
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory
from threading import Event

import numpy as np

from tests.support.server import EXPERIMENTS, Server

BATCH = 1_000


def serve_batch(server, name, requests, rate, rng):
    """Serve one batch, convert each request with `rate(request, arm)`, and give the new state."""
    decisions = server.post_batch(f"{name}/choose", requests)
    rewards = [
        {"decision_id": decision["decision_id"]}
        for request, decision in zip(requests, decisions, strict=True)
        if rng.random() < rate(request, decision["arm"])
    ]
    server.post_batch(f"{name}/reward", rewards)
    return {arm["name"]: arm for arm in server.get(name)["arms"]}


def measure_new_arm(server, name, rng, before=100_000, after=50_000):
    """A 6% arm joins arms at 4%, 4.5% and 5%."""
    rates = {"a": 0.04, "b": 0.045, "c": 0.05, "new": 0.06}
    server.create(name, ["a", "b", "c"], anonymous=True)
    p_best = []
    for start in range(0, before + after, BATCH):
        if start == before:
            server.post(f"{name}/arms", name="new")
        arms = serve_batch(server, name, [{}] * BATCH, lambda _, arm: rates[arm], rng)
        if start >= before:
            p_best.append(arms["new"]["p_best"])
    trailing_batches = np.flatnonzero(np.array(p_best) <= 0.5)
    return {
        "trials until it leads for good": BATCH * (int(trailing_batches.max(initial=-1)) + 2),
        "final p_best": p_best[-1],
        "its share of the trials since": arms["new"]["trials"] / after,
    }


def measure_retirement(server, name, rng, batches=20):
    """The leader is retired while two callers keep asking, for old units and for new ones."""
    server.create(name, ["a", "b", "c"])
    serve_batch(
        server, name, [{"unit_id": n} for n in range(BATCH)], lambda _, arm: arm == "b", rng
    )
    retired = Event()

    def send_requests(fields):
        served = Counter()
        while served.total() < batches * BATCH:
            is_counted = retired.is_set()  # read before the request is sent
            units = np.random.default_rng(served.total()).integers(0, 5 * BATCH, BATCH).tolist()
            decisions = server.post_batch(
                f"{name}/choose", [{"unit_id": n} | fields for n in units]
            )
            served.update(decision["arm"] for decision in decisions if is_counted)
        return served

    with ThreadPoolExecutor() as callers:
        results = callers.map(send_requests, [{}, {"eligible": ["b", "c"]}])
        try:
            server.post_batch(f"{name}/choose", [{"unit_id": n} for n in range(3 * BATCH)])
            path = f"{EXPERIMENTS}/{name}/arms/b"
            server.http.patch(path, json={"active": False}).raise_for_status()
        finally:
            retired.set()
        served = sum(results, Counter())
    return {"decisions afterwards": served.total(), "of the retired arm": served["b"]}


def measure_eligibility(server, name, rng, trials=100_000):
    """A fifth of requests convert threefold, and only they may see an arm that is 20% worse."""
    rates = {"a": 0.04, "best": 0.05, "premium": 0.04}
    premium_request, plain_request = {"eligible": list(rates)}, {"eligible": ["a", "best"]}
    server.create(name, list(rates), anonymous=True)
    for _ in range(trials // BATCH):
        requests = [premium_request if draw < 0.2 else plain_request for draw in rng.random(BATCH)]
        arms = serve_batch(
            server,
            name,
            requests,
            lambda r, arm: rates[arm] * (3 if r is premium_request else 1),
            rng,
        )
    return {
        f"{figure} of {arm}": value
        for arm in ("premium", "best")
        for figure, value in (
            ("raw rate", arms[arm]["successes"] / arms[arm]["trials"]),
            ("p_best", arms[arm]["p_best"]),
        )
    }


def measure_propensities(server, name, rng, trials=100_000):
    """Within each eligible set, how often an arm is served against the propensity it is given."""
    rates = {"a": 0.04, "b": 0.045, "c": 0.05, "d": 0.05, "e": 0.055}
    sets = ["ab", "abc", "bde", "cd", "abcde"]
    server.create(name, list(rates), anonymous=True, uniform_share=0.05)
    for _ in range(3):
        serve_batch(server, name, [{}] * BATCH, lambda _, arm: rates[arm], rng)
    # Each decision adds 1 / propensity to its arm, so each arm's sum should be its set's size.
    request_counts, sums, variances = Counter(), defaultdict(float), defaultdict(float)
    for _ in range(trials // BATCH):
        drawn = rng.choice(sets, BATCH).tolist()
        request_counts.update(drawn)
        decisions = server.post_batch(
            f"{name}/choose", [{"eligible": list(each)} for each in drawn]
        )
        for eligible, decision in zip(drawn, decisions, strict=True):
            weight = 1 / decision["propensity"]
            sums[eligible, decision["arm"]] += weight
            variances[eligible, decision["arm"]] += weight * (weight - 1)
        rewards = [d for d in decisions if rng.random() < rates[d["arm"]]]
        server.post_batch(f"{name}/reward", [{"decision_id": d["decision_id"]} for d in rewards])
    cells = [(eligible, arm) for eligible in sets for arm in eligible]
    z = np.array(
        [(sums[cell] - request_counts[cell[0]]) / variances[cell] ** 0.5 for cell in cells]
    )
    return {
        "observed over stated frequency": float(
            np.mean([sums[c] / request_counts[c[0]] for c in cells])
        ),
        f"largest z of {len(cells)}": float(np.abs(z).max()),
        "root mean square z": float(np.sqrt(np.mean(z**2))),
    }


def main():
    scenarios = {
        scenario.__name__.removeprefix("measure_"): scenario
        for scenario in (
            measure_new_arm,
            measure_retirement,
            measure_eligibility,
            measure_propensities,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(scenarios))
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    flags = ("--workers", 2, "--deadline-ms", 20_000)
    with TemporaryDirectory() as data_directory, Server(data_directory, *flags) as server:
        for scenario in options.scenarios:
            runs = [
                scenarios[scenario](server, f"{scenario}-{run}", np.random.default_rng(run))
                for run in range(options.runs)
            ]
            print(f"{scenario}: {scenarios[scenario].__doc__}")
            for figure in runs[0]:
                print(f"  {figure:34}", *(f"{run[figure]:>9.5g}" for run in runs), flush=True)


if __name__ == "__main__":
    main()
