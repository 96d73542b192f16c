"""The routes and commands that operators use."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event

import orjson

from benchmarks.every_feature import shapes
from benchmarks.every_feature.shapes import (
    LARGE_PLAN,
    build_requests,
    enrol_units,
    generate_name,
    send_request,
)
from benchmarks.every_feature.timing import time_call
from tests.support.server import EXPERIMENTS


def time_command(server, *arguments):
    """Time a whole `pullarm` process with `arguments`."""

    def run_command():
        finished = server.run_command(*arguments)
        assert finished.returncode == 0, finished.stderr

    return time_call(run_command, once=True)


def _time_route(server, method, path, body=None, *, once=False):
    return time_call(partial(send_request, server, method, path, body), server, once=once)


def measure_lifecycle(server, scale):
    """One experiment through every step. Each arm has a payload of 500 bytes."""
    arms = shapes.build_arms(400 * scale - 1, 500)
    winner, size = arms[1]["name"], len(arms) + 1
    time_step, time_get = (
        partial(_time_route, server, once=True),
        partial(_time_route, server, "GET"),
    )
    server.create("warm-up", plan=LARGE_PLAN)
    yield "create, arms", size, time_step("POST", EXPERIMENTS, {"name": "wide", "arms": arms})
    enrol_units(server, "wide", build_requests(2_000 * scale))
    yield "show, arms", size, time_get("wide")
    yield "timeline, arms", size, time_get("wide/timeline")
    yield "/overview/NAME, arms", size, time_get("/overview/wide")
    yield "change, arms", size, time_step("PATCH", "wide", {"hypothesis": "Plus grand"})
    yield "add an arm, arms", size, time_step("POST", "wide/arms", {"name": "late"})
    yield "retire an arm, arms", size, time_step("PATCH", "wide/arms/late", {"active": False})
    yield "pause, arms", size, time_step("POST", "wide/pause")
    yield "resume, arms", size, time_step("POST", "wide/resume")
    plan = LARGE_PLAN | {"winner": winner}
    yield "freeze, dry run, arms", size, time_step("POST", "wide/freeze?dry_run=true", plan)
    yield "freeze, arms", size, time_step("POST", "wide/freeze", plan)
    yield "conclude, arms", size, time_step("POST", "wide/conclude", {"arm": winner})
    yield "next round, arms", size, time_step("POST", "wide/next-round", {"arms": arms[2:]})
    send_request(server, "POST", "wide/conclude", {"arm": winner})
    yield "delete, arms", size, time_step("DELETE", "wide")


def measure_commands(server, scale):
    arms, definition = shapes.build_arms(100 * scale, 200), server.data_dir / "wide.json"
    definition.write_bytes(orjson.dumps({"name": "wide", "arms": arms}))
    winner = arms[1]["name"]
    yield "pullarm --help, arms", len(arms), time_command(server, "--help")
    yield "pullarm create, arms", len(arms), time_command(server, "create", definition)
    enrol_units(server, "wide", served := build_requests(1_000))
    for verb, *arguments in [
        ("show",),
        ("timeline",),
        ("assignment", served[0]["unit_id"]),
        ("change", "--hypothesis", "Plus grand"),
        ("add-arm", "late"),
        ("retire-arm", "late"),
        ("restore-arm", "late"),
        ("pause",),
        ("resume",),
        ("freeze", "--mde", 0.01, "--baseline", 0.05, "--winner", winner),
        ("conclude", winner),
        ("next-round", "later"),
    ]:
        yield f"pullarm {verb}, arms", len(arms), time_command(server, verb, "wide", *arguments)
    server.post("wide/conclude", arm=winner)
    yield "pullarm delete, arms", len(arms), time_command(server, "delete", "wide")


def measure_results(server, scale):
    size, clusters, time_get = 5_000 * scale, 1_000 * scale, partial(_time_route, server, "GET")
    enrolled = build_requests(size)
    for name in ("first", "second", "clustered"):
        server.create(name, metrics=shapes.build_metrics(5), plan=LARGE_PLAN)
    enrol_units(server, "first", enrolled)
    enrol_units(server, "second", enrolled)
    clustered_units = [
        unit | {"cluster_id": f"ville-{n % clusters}"} for n, unit in enumerate(enrolled)
    ]
    enrol_units(server, "clustered", clustered_units[: 2 * clusters])
    yield "report, units", size, time_get("first/report")
    yield "report, clusters", clusters, time_get("clustered/report")
    yield "export as CSV, units", size, time_get("first/export")
    yield "export as Parquet, units", size, time_get("first/export?format=parquet")
    time_pullarm, export_path, backup = (
        partial(time_command, server),
        server.data_dir / "a.csv",
        server.data_dir / "b",
    )
    yield "pullarm report, units", size, time_pullarm("report", "first")
    yield "pullarm export, units", size, time_pullarm("export", "first", "-o", export_path)
    yield "pullarm interaction, units", size, time_pullarm("interaction", "first", "second")
    yield (
        "pullarm replay, units",
        size,
        time_pullarm("replay", server.log_dir, "--experiment", "first"),
    )
    yield (
        "pullarm backup, units",
        size,
        time_pullarm("backup", backup, "--data-dir", server.data_dir),
    )
    yield (
        "pullarm restore, units",
        size,
        time_pullarm("restore", backup, "--data-dir", f"{backup}-restored"),
    )


def measure_registry(server, scale):
    """Every other experiment is in confirm."""
    size, time_get = 100 * scale, partial(_time_route, server, "GET")
    names = [generate_name("experiment") for _ in range(size)]
    for number, name in enumerate(names):
        plan = {"plan": LARGE_PLAN} if number % 2 else {}
        server.create(name, hypothesis="Larger pictures sell more", **plan)
        if number % 10 == 0:
            server.post(f"{name}/choose", unit_id="known")
    bulk_request = {"context": {"targetingKey": "known"}}
    yield "list, a page, experiments", size, time_get(EXPERIMENTS)
    yield "list, all, experiments", size, time_get(f"{EXPERIMENTS}?limit=1000")
    yield "list, a fruitless search, experiments", size, time_get(f"{EXPERIMENTS}?search=absent")
    yield "/overview, experiments", size, time_get("/overview")
    flags = _time_route(server, "POST", "/ofrep/v1/evaluate/flags", bulk_request)
    yield "OFREP, every flag, experiments", size, flags
    yield "/metrics, first scrape, experiments", size, time_get("/metrics", once=True)
    yield "/metrics, later ones, experiments", size, time_get("/metrics")
    for path in ("/", "/healthz", "/readyz", "/openapi.json"):
        yield f"{path}, experiments", size, time_get(path)
    yield "pullarm list, experiments", size, time_command(server, "list")
    for name in names:
        server.post(f"{name}/choose", unit_id="later")
    with _generate_traffic(server, name):
        yield "/overview while serving, experiments", size, time_get("/overview", once=True)
        yield "/metrics while serving, experiments", size, time_get("/metrics", once=True)


@contextmanager
def _generate_traffic(server, name):
    """Send requests to `name` without a pause during the block, so that reports are throttled."""
    stop = Event()

    def send_choices():
        while not stop.is_set():
            server.post(f"{name}/choose", unit_id="later")

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(send_choices)
        try:
            yield
        finally:
            stop.set()
    future.result()
