"""How long `choose` on another experiment waits while one worker serves a large batch.

Run it as `python -m benchmarks.serving.large_batch`. The deadline is the default 250 ms.
"""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory

import httpx

from tests.support.server import EXPERIMENTS, Server

ARMS = [f"{index:04}" for index in range(1_000)]
CONTEXT = {f"key-{index}": [index] * 3 for index in range(300)}
BODIES = {
    "1,000 contexts of 300 lists": [{"unit_id": unit, "context": CONTEXT} for unit in range(1_000)],
    "1,000 lists of 970 arms": [{"unit_id": unit, "eligible": ARMS[:970]} for unit in range(1_000)],
    "one oversized context": [{"unit_id": 0, "context": {"key": [[]] * 1_950_000}}],
}
SEGMENTS = {f"s{index}": [str(value) for value in range(300)] for index in range(10)}
ENROLMENTS = [
    {
        "unit_id": unit,
        "covariates": {"past": unit},
        "segments": dict.fromkeys(SEGMENTS, str(unit % 300)),
    }
    for unit in range(1_000)
]


def build_wide_test(**role):
    """Return a test of 10 segments and 50 metrics, of which 49 have `role`."""
    metrics = [{"name": f"m{n}", "covariate": "past"} | (role if n else {}) for n in range(50)]
    plan = {"mde": 0.01, "baseline": 0.2}
    return {"arms": ARMS[:2], "metrics": metrics, "segments": SEGMENTS, "plan": plan}


GUARDED_TEST = build_wide_test(role="guardrail", goal="lower", margin=0.1)
CASES = {label: ({"arms": ARMS}, requests) for label, requests in BODIES.items()} | {
    "1,000 enrolments with 50 metrics": (build_wide_test(), ENROLMENTS),
    "the same with 49 guardrails": (GUARDED_TEST, ENROLMENTS),
    "the same in clusters": (
        GUARDED_TEST,
        [each | {"cluster_id": each["unit_id"]} for each in ENROLMENTS],
    ),
}


def measure_batch(server, name, definition, requests):
    """Return the body's size, the latencies of the probes, and the batch's outcomes."""
    server.create(name, **definition)
    body, latencies = json.dumps({"requests": requests}).encode(), []
    url = f"{server.url}{EXPERIMENTS}/{name}/choose-batch"
    with ThreadPoolExecutor(1) as pool:
        batch = pool.submit(httpx.post, url, content=body, timeout=120, trust_env=False)
        while not batch.done():
            started_at = time.perf_counter()
            server.post("home/choose", unit_id=f"{name}-{len(latencies)}")
            latencies.append(time.perf_counter() - started_at)
            time.sleep(0.005)
    results = batch.result().json()["results"]
    return len(body), latencies, Counter(result.get("reason", "error") for result in results)


def main():
    with TemporaryDirectory() as data_dir, Server(data_dir) as server:
        server.create("home")
        for index, (label, case) in enumerate(CASES.items()):
            body_bytes, latencies, outcomes = measure_batch(server, f"batch-{index}", *case)
            print(
                f"{label}, {body_bytes / 2**20:.1f} MiB: the longest of {len(latencies)} probes "
                f"took {1000 * max(latencies):.0f} ms; the batch gave {dict(outcomes)}"
            )
        degraded = server.get_samples(
            "pullarm_decisions_total", experiment="home", reason="degraded"
        )
        print(f"degraded probes: {sum(degraded):.0f}")


if __name__ == "__main__":
    main()
