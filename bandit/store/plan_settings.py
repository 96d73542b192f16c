"""A frozen plan as the scripts read it, in `settings.plan`. Times are in ms."""

import math
from typing import Any

from bandit.assignment.variants import Variants
from bandit.experiment import SEEN_IN_EXPLORE
from bandit.record import Round
from bandit.store.layout import Layout
from bandit.store.schema import to_milliseconds


def build_reward_settings(round_: Round, variants: Variants, layout: Layout) -> dict[str, Any]:
    """Return what a script needs to add events to the sums of `round_`."""
    assert round_.plan  # noqa: S101
    # A pause does not stop the windows of a format 1 test.
    times = [time for pause in round_.pauses for time in pause] if round_.format > 1 else []
    if round_.format > 1 and (paused_at := round_.paused_at or round_.stopped_at):
        times.append(paused_at)
    return {
        "layout": layout.sums,
        "burn_in": 1000 * round_.plan.burn_in_seconds,
        "follow_up": round_.verdict is None and layout.follow_up,
        "pauses": [to_milliseconds(time) for time in times] or None,
        "maps_variants": not variants.are_arms,
        "stopped": round_.stopped_at is not None,
    }


def build_choice_settings(
    round_: Round, variants: Variants, layout: Layout, period_count: int, sequential_size: int
) -> dict[str, Any]:
    """Return what the scripts need to enrol units in `round_` and to count their requests.

    The planned size has `period_count` periods, and a sequential test closes at `sequential_size`
    times that size.
    """
    experiment, plan = round_.experiment, round_.plan
    assert plan and round_.clock_origin  # noqa: S101
    numbered = list(enumerate((each.metric for each in layout.measures), 1))
    size_factor = sequential_size if plan.design == "sequential" else 1
    clock_stopped_at = round_.paused_at or round_.stopped_at or round_.concluded_at
    shared = build_reward_settings(round_, variants, layout)
    follow_up = experiment.is_per_decision(experiment.primary) and shared["follow_up"]
    return shared | {
        "follow_up": follow_up,
        "clock_origin": to_milliseconds(round_.clock_origin),
        "paused_at": clock_stopped_at and to_milliseconds(clock_stopped_at),
        "closed": round_.verdict is not None,
        "may_resize": round_.format > 1 and not round_.is_resized,
        "min_duration": 1000 * plan.min_duration_seconds,
        "period_ms": 1000 * plan.min_duration_seconds / period_count,
        "period_units": math.ceil(sum(plan.required_units.values()) / period_count),
        "span": 1000 * round_.span_seconds,
        "decision_span": follow_up.ends_ms[-1] if follow_up else 1000 * round_.span_seconds,
        "tested": {variants.indices[name]: number for number, name in enumerate(plan.weights, 1)},
        "weights": not variants.are_arms and list(plan.weights.values()),
        "required": [plan.required_units[name] for name in plan.weights],
        "size_factor": size_factor,
        # The next part is for units seen in explore.
        "unseen_part": layout.part_numbers.get((SEEN_IN_EXPLORE, "false")),
        "coverage": [number for number, metric in numbered if metric.kind == "coverage"],
        "per_decision": next((n for n, each in numbered if experiment.is_per_decision(each)), 0),
    }


def omit_unset(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` without False and None, which Lua would decode on every call."""
    return {key: each for key, each in settings.items() if each is not None and each is not False}
