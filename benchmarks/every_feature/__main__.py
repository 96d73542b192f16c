"""Times each route, client, command and library function at a usual size and at ten times that.

    python -m benchmarks.every_feature [GROUP ...]

Each group gets a new server on its private Redis. A request's time includes httpx's, and a
command's is its whole process. "Stall" is the longest that /readyz, which needs the event loop
and Redis, waited during one call at the larger size.
"""

import argparse
from tempfile import TemporaryDirectory

from benchmarks.every_feature import offline, operations, recommending, requests
from tests.support.server import Server

GROUPS = {
    "explore": requests.measure_explore,
    "confirm": requests.measure_confirm,
    "callers": requests.measure_clients,
    "recommending": recommending.measure_recommending,
    "life": operations.measure_lifecycle,
    "commands": operations.measure_commands,
    "results": operations.measure_results,
    "registry": operations.measure_registry,
    "files": offline.measure_files,
    "functions": offline.measure_functions,
}


def measure_group(group, scale):
    discard_stderr = ["sh", "-c", 'exec "$@" 2>/dev/null', "sh"]  # it logs a line for every step
    with (
        TemporaryDirectory() as directory,
        Server(directory, "--deadline-ms", 30_000, prefix=discard_stderr) as server,
    ):
        return list(group(server, scale))


def format_milliseconds(seconds):
    return "" if seconds is None else f"{float(f'{1000 * seconds:.2g}'):,g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    names = parser.parse_args().groups or GROUPS
    if unknown := [name for name in names if name not in GROUPS]:
        parser.error(f"no group is named {unknown[0]!r}")
    print("| Feature, and what grows | Usual size | ms | At ten times, ms | Stall, ms |")
    print("|---|--:|--:|--:|--:|")
    for name in names:
        print(f"| **{name}** | | | | |")
        rows = zip(measure_group(GROUPS[name], 1), measure_group(GROUPS[name], 10), strict=True)
        for (label, size, usual), (_, _, large) in rows:
            figures = map(format_milliseconds, (usual.seconds, large.seconds, large.stall_seconds))
            print(f"| {label} | {size:,} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
