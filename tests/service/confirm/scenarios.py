"""Scripted tests, each with the verdict that it must reach."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from tests.support.confirm import compute_point

WINDOW, LATENESS = 1, 20  # seconds; a scenario's rewards must all be sent within their sum
EARLY, LATE = 0.1, 0.9
ORDER = {"name": "order", "role": "primary"}
REVENUE = {"name": "revenue", "kind": "sum", "role": "primary"}
CLICK = {"name": "click", "role": "secondary"}
LATENCY = {"name": "ms", "kind": "mean", "role": "guardrail", "goal": "lower", "margin": 5}
SEGMENTS = {"device": ["mobile", "desktop"], "region": ["north", "south", "east", "west"]}
RATE_PLAN = {"mde": 0.06, "baseline": 0.2}
SUM_PLAN = {"mde": 1, "variance": 40}


@dataclass
class Scenario:
    verdict: str | None  # None: still collecting
    events: Callable  # (is a challenger, rank, share of the test elapsed) -> (metric, value, age)
    failing: set | None = field(default_factory=set)  # criteria; None if the data is invalid
    reason: str = ""
    metrics: tuple = (ORDER,)
    plan: dict = field(default_factory=lambda: RATE_PLAN)
    definition: dict = field(default_factory=dict)
    attributes: Callable = lambda rank, new: {}
    cluster_size: Callable | None = None  # of (is a challenger, the cluster's rank)
    dropped_share: float = 0  # the share of the challenger's units that is never sent
    alarms: set = field(default_factory=set)  # codes, apart from `harm` in a final report
    # The last units enrol after the others' rewards, and at least this long after the others.
    last_delay_seconds: float | None = None
    pause_seconds: float = 0  # after enrolment


def build_conversion(metric, rank, rate, stream=0, age=EARLY):
    return [(metric, 1, age)] * (compute_point(rank, stream) < rate)


def build_orders(lift):
    return lambda new, rank, _: build_conversion("order", rank, 0.2 + lift * new)


def build_latencies(new, rank, cost):
    return [
        ("ms", 80 + 20 * compute_point(rank + n, 5) + cost * new, EARLY)
        for n in range(1 + rank % 2)
    ]


def build_segments(rank, _):
    return {
        "segments": {"device": SEGMENTS["device"][rank % 2]}
        | {"region": SEGMENTS["region"][rank // 2 % 4]}
    }


def is_on_desktop(rank, new):
    """Four in five of the challenger's units, and one in five of control's."""
    return (rank % 5 > 0) == new


def build_revenues(rank, early, late):
    return [
        ("revenue", 10 * compute_point(rank, 1) + early, EARLY),
        ("revenue", 10 * compute_point(rank, 2) + late, LATE),
    ]


def build_wide_events(new, rank, _):
    others = [
        event for n in range(4) for event in build_conversion(f"s{n}", rank + new, 0.1, n + 1)
    ]
    return build_orders(0.12)(new, rank, _) + others + build_latencies(new, rank, 2)


def build_visits(get_rate):
    """Return events for four windows. `get_rate` takes whether it is a challenger, and a window."""
    return lambda new, rank, _: [
        event
        for window in range(4)
        for event in build_conversion("order", rank, get_rate(new, window), window, window + 0.5)
    ]


def build_declining_orders(new, rank, progress):
    """The lift is always 50%, and the later half of the units converts a tenth as often."""
    return build_conversion("order", rank, (0.5 if progress < 0.5 else 0.05) * (1 + 0.5 * new))


def build_large_order(new, rank, _):
    outlier = [("revenue", 15_000, EARLY)] * (new and rank == 7)
    return build_revenues(rank, new, new) + outlier


def build_slow_requests(new, rank, _):
    return build_latencies(new, rank, 1_950)


def build_slow_tail(new, rank, progress):
    """One request in twenty takes 251 ms, and the others are faster, so the means are equal."""
    times = [50 + 24 * compute_point(8 * rank + n, 5) for n in range(2)]
    if new:
        times = [
            251 if compute_point(2 * rank + n, 6) < 0.05 else each - 10
            for n, each in enumerate(times)
        ]
    return build_orders(0.12)(new, rank, progress) + [("ms", each, EARLY) for each in times]


def build_clustered_revenue(new, rank, _):
    """Clusters of 20 with a correlation of 0.05, and a variance of 1."""
    shared = 12**0.5 * (compute_point(rank // 20) - 0.5)
    own = Random(2 * rank + new).gauss()
    return [("revenue", 0.05**0.5 * shared + 0.95**0.5 * own + 0.33 * new, LATE)]


FOLLOWED = {
    "plan": {"mde": 0.08, "baseline": 0.4, "min_duration_seconds": 4},
    "last_delay_seconds": 4,
}
STOPPED = {"failing": {"no_harm", "safe"}, "reason": "stopped early", "metrics": (ORDER, LATENCY)}
WIDE = {
    "metrics": (ORDER, *({"name": f"s{n}", "role": "secondary"} for n in range(4)), LATENCY),
    "definition": {"segments": SEGMENTS},
    "attributes": build_segments,
}
OPEN = {"window_seconds": 600}
SEQUENTIAL = RATE_PLAN | {"design": "sequential"}
SCENARIOS = {
    # Every reward comes after the window would have closed, had the pause not stopped it.
    "paused": Scenario(
        "ship",
        lambda new, rank, _: build_conversion("order", rank, 0.2 + 0.12 * new, age=10.2),
        definition={"window_seconds": 10, "lateness_seconds": LATENESS - 10},
        pause_seconds=1,
    ),
    "gains-then-loses": Scenario(
        "inconclusive",
        build_visits(lambda new, window: 0.4 + 0.1 * new * (-1 if window else 1)),
        {"consistent"},
        **FOLLOWED,
    ),
    "control-dips-for-a-week": Scenario(
        "inconclusive",
        build_visits(lambda new, window: 0.5 if new or window else 0.4),
        {"consistent"},
        **FOLLOWED,
    ),
    "lasts-after-the-window": Scenario(
        "ship", build_visits(lambda new, _: 0.4 + 0.1 * new), **FOLLOWED
    ),
    "clusters-are-resized": Scenario(
        "ship",
        build_clustered_revenue,
        metrics=(REVENUE,),
        plan={"mde": 0.2, "variance": 1},
        cluster_size=lambda new, rank: 20,
        last_delay_seconds=0,
    ),
    "nightly-upload": Scenario(
        "invalid",
        build_orders(0.12),
        None,
        "too late to count",
        definition={"lateness_seconds": 0},
        alarms={"late_rewards"},
        last_delay_seconds=WINDOW + 0.1,
    ),
    "heavy-users-first": Scenario("ship", build_declining_orders),
    "never-converts": Scenario(
        None,
        lambda new, rank, _: build_conversion("order", rank, 0.048 * (not new)),
        definition=OPEN,
        alarms={"harm"},
    ),
    "stopped-fixed": Scenario("keep_control", build_slow_requests, definition=OPEN, **STOPPED),
    "stopped-sequential": Scenario(
        "keep_control", build_slow_requests, plan=SEQUENTIAL, definition=OPEN, **STOPPED
    ),
    "affected-covariate": Scenario(
        "ship",
        lambda new, rank, _: build_revenues(rank, 6 * compute_point(rank, 3) + new, new),
        metrics=(REVENUE | {"covariate": "past"},),
        plan=SUM_PLAN,
        attributes=lambda rank, new: {"covariates": {"past": compute_point(rank, 3) + new}},
        alarms={"covariate_imbalance"},
    ),
    "dominant-order": Scenario(
        "inconclusive",
        build_large_order,
        {"statistical"},
        metrics=(REVENUE,),
        plan=SUM_PLAN,
        alarms={"dominant_unit"},
    ),
    "capped-order": Scenario(
        "ship", build_large_order, metrics=(REVENUE | {"cap": 25},), plan=SUM_PLAN
    ),
    "slow-tail": Scenario(
        "keep_control",
        build_slow_tail,
        {"no_harm", "safe"},
        "p99",
        metrics=(ORDER, LATENCY | {"percentile": 99}),
        definition={"on_harm": "alert"},
    ),
    "winner": Scenario("ship", build_wide_events, **WIDE),
    "sequential-winner": Scenario("ship", build_orders(0.12), plan=SEQUENTIAL),
    "equal": Scenario("keep_control", build_orders(0), {"statistical", "practical"}),
    "sequential-equal": Scenario(
        "keep_control", build_orders(0), {"statistical", "practical"}, plan=SEQUENTIAL
    ),
    "sequential-harm": Scenario(
        "keep_control",
        build_orders(-0.15),
        {"no_harm", "statistical", "practical"},
        plan=SEQUENTIAL,
    ),
    "clicks-not-revenue": Scenario(
        "keep_control",
        lambda new, rank, _: (
            build_conversion("click", rank, 0.2 + 0.2 * new) + build_revenues(rank, -new, -new)
        ),
        {"no_harm", "statistical", "practical"},
        "worse than control on revenue",
        metrics=(REVENUE, CLICK),
        plan=SUM_PLAN,
        definition={"optimize": "click"},
    ),
    "slow": Scenario(
        "keep_control",
        lambda new, rank, _: build_orders(0.12)(new, rank, _) + build_latencies(new, rank, 9),
        {"no_harm", "safe"},
        "significantly beyond its margin of 5",
        metrics=(ORDER, LATENCY),
        definition={"on_harm": "alert"},
    ),
    "slow-on-mobile": Scenario(
        "keep_control",
        lambda new, rank, _: (
            build_orders(0.12)(new, rank, _) + build_latencies(new, rank, (8, 0)[rank % 2])
        ),
        {"no_harm", "safe"},
        "on ms where device is mobile, significantly beyond",
        **WIDE
        | {"metrics": (ORDER, LATENCY), "definition": {"segments": SEGMENTS, "on_harm": "alert"}},
    ),
    "harms-mobile": Scenario(
        "keep_control",
        lambda new, rank, _: build_orders((-0.13, 0.4)[rank % 2])(new, rank, _),
        {"no_harm", "consistent"},
        "worse than control on order where device is mobile",
        **WIDE | {"metrics": (ORDER,)},
    ),
    "simpson": Scenario(
        "inconclusive",
        lambda new, rank, _: build_conversion(
            "order", rank, (0.1, 0.5)[is_on_desktop(rank, new)] - 0.02 * new
        ),
        {"consistent"},
        "Simpson's reversal",
        definition={"segments": SEGMENTS},
        attributes=lambda *unit: {"segments": {"device": SEGMENTS["device"][is_on_desktop(*unit)]}},
    ),
    "fades-over-the-calendar": Scenario(
        "inconclusive",
        lambda new, rank, progress: build_orders(0.3 * (progress < 0.4))(new, rank, progress),
        {"consistent"},
        "falls significantly",
    ),
    "fades-in-the-window": Scenario(
        "inconclusive",
        lambda new, rank, _: build_revenues(rank, 3 * new, 0),
        {"consistent"},
        "start of each unit's window",
        metrics=(REVENUE,),
        plan=SUM_PLAN,
    ),
    "lasts-through-the-window": Scenario(
        "ship",
        lambda new, rank, _: build_revenues(rank, new, new),
        metrics=(REVENUE,),
        plan=SUM_PLAN,
    ),
    "trivial": Scenario(
        "keep_control",
        lambda new, rank, _: [("revenue", compute_point(rank) + 0.1 * new, LATE)],
        {"practical"},
        "is too small",
        metrics=(REVENUE,),
        plan=SUM_PLAN,
    ),
    "sooner": Scenario(
        "keep_control",
        lambda new, rank, _: build_conversion("order", rank, 0.2, age=EARLY if new else LATE),
        {"statistical", "practical"},
        plan=SEQUENTIAL,
    ),
    "broken-split": Scenario(
        "invalid",
        build_orders(0.06),
        None,
        "Sample-ratio mismatch",
        alarms={"sample_ratio"},
        plan=RATE_PLAN | {"mde": 0.03},
        dropped_share=0.1,
    ),
    # The challenger's clusters happen to be larger, so a count of units would raise the alarm.
    "clustered": Scenario(
        "ship", build_orders(0.15), cluster_size=lambda new, rank: 4 + rank % 5 + 3 * new
    ),
    "uneven-three-arms": Scenario(
        "ship",
        build_orders(0.12),
        plan=RATE_PLAN
        | {"weights": {"old": 2, "new": 1, "idle": 1}, "correction": "benjamini-hochberg"},
        definition={"arms": ("old", "idle", "new")},
    ),
    "cuped": Scenario(
        "ship",
        lambda new, rank, _: build_revenues(rank, 100 * compute_point(rank + new, 3) + new, new),
        metrics=(REVENUE | {"covariate": "past"},),
        plan=SUM_PLAN,
        attributes=lambda rank, new: {"covariates": {"past": compute_point(rank + new, 3)}},
    ),
    "mean": Scenario(
        "ship",
        lambda new, rank, _: build_revenues(rank, -2 * new, -2 * new) * (rank % 3),
        metrics=(REVENUE | {"kind": "mean", "goal": "lower"},),
        plan=SUM_PLAN,
    ),
}
