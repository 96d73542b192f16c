"""Each serving measure of this checkout, as a ratio to another installation of Pullarm.

    python -m benchmarks.serving.releases OTHER_PULLARM [--seconds 3] [--rounds 3] [MEASURE ...]

Both run one worker on the same Redis executable, and take each measure one after the other.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.serving.rig import ON_LOAD_CORE, start_pullarm
from benchmarks.serving.speed import Bench
from tests.support.redis_server import RedisServer

DEFAULT_MEASURES = "choose choose_alone batch reward per_request confirm thousand_arms eligible"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("executable")
    parser.add_argument("measures", nargs="*", default=DEFAULT_MEASURES.split())
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Measure | This checkout | The other | Ratio |\n|---|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as root,
        RedisServer(Path(root, "a"), prefix=ON_LOAD_CORE) as redis,
        RedisServer(Path(root, "b"), prefix=ON_LOAD_CORE) as other_redis,
        start_pullarm(Path(root, "c"), redis.url) as server,
        start_pullarm(Path(root, "d"), other_redis.url, executable=options.executable) as other,
    ):
        benches = [Bench(each, None, None, Path(root), options.seconds) for each in (server, other)]
        for measure in options.measures:
            rates = [
                [bench.run_measure(measure, f"{measure}-{index}")[0] for bench in benches]
                for index in range(options.rounds)
            ]
            ratios = sorted(rate / other_rate for rate, other_rate in rates)
            rate, other_rate = map(median, zip(*rates, strict=True))
            spread = f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"| `{measure}` | {rate:,.0f} | {other_rate:,.0f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
