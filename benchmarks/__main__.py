"""Reruns every timing benchmark in turn. Run it from the checkout, on an otherwise idle machine.

    python -m benchmarks [--peer-python PYTHON] [NAME ...]

PYTHON is an interpreter that has tea-tasting and polars. The benchmarks of regret, error rates and
faults are not timings: the pages that quote them give their commands.
"""

import argparse
import shutil
import subprocess
import sys

# By module, with its arguments.
TIMINGS = {
    "every_feature": [],
    "serving.speed": [],
    "serving.thin": [],
    "serving.confirm": [],
    "serving.freshness": [],
    "serving.memory": [],
    "faults.sizing": [],
    "background_cpu": [],
    "client_speed": [],
    "dashboard_load": [],
    "scrape": [],
    "large_record": [],
    "policy_speed": [],
    "verdicts": [],
    "personalization.speed": [],
    "personalization.throughput": [],
    "simulator_speed": [],
    "analyze_speed": [],
}
NEED_WRK = {"serving.speed", "serving.confirm", "faults.sizing", "personalization.throughput"}


def run_benchmark(name, peer_python):
    arguments = TIMINGS[name]
    if name in NEED_WRK and not shutil.which("wrk"):
        return "skipped: wrk is not on PATH"
    if name == "analyze_speed":
        if not peer_python:
            return "skipped: it needs --peer-python"
        arguments = ["--peer-python", peer_python]
    print(f"\n## python -m benchmarks.{' '.join([name, *arguments])}\n", flush=True)
    status = subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode
    return f"failed with status {status}" if status else "done"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TIMINGS))
    parser.add_argument("--peer-python", metavar="PYTHON")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in TIMINGS]:
        parser.error(f"no timing benchmark is named {unknown[0]!r}")
    outcomes = {name: run_benchmark(name, options.peer_python) for name in options.names or TIMINGS}
    print("", *(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    return any(outcome.startswith("failed") for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
