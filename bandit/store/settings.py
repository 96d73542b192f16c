"""A round's definition as the scripts read it. Times are in ms, and metrics count from 1."""

import math
from typing import Any, NamedTuple

import msgpack

from bandit.assignment.unit_mode import UnitMode
from bandit.assignment.variants import Variants
from bandit.cohort_rule import COHORT_RULE
from bandit.experiment import DAY
from bandit.metric import get_goal_sign
from bandit.record import Round
from bandit.store.layout import Layout
from bandit.store.plan_settings import build_choice_settings, build_reward_settings, omit_unset
from bandit.store.schema import to_milliseconds

EVENT_RETENTION_SECONDS = 90 * DAY  # for which an event id is stored after its trial has expired
_NEVER_MS = 2**50
_packer = msgpack.Packer(use_bin_type=False)  # Lua has one type for text and bytes


class Schedule(NamedTuple):
    """The statistical constants that the scripts apply as they count."""

    period_count: int  # in a plan's sample size and minimum duration
    sequential_size: int  # the multiple of the sample size at which a sequential test closes


def pack_value(value: Any) -> bytes:
    """Return `value` in the MessagePack that Redis's Lua reads."""
    return _packer.pack(value)  # type: ignore[no-any-return]


class ScriptSettings:
    """ARGV[1] of each kind of script. A script unpacks it on every call, so each gets a subset."""

    def __init__(
        self, round_: Round, variants: Variants, layout: Layout, version: bytes, schedule: Schedule
    ) -> None:
        experiment = round_.experiment
        unit_mode = UnitMode.from_experiment(experiment)
        lateness = 1000 * experiment.lateness_seconds
        longest_window = 1000 * max(map(experiment.get_window_seconds, experiment.metrics))
        trial_ttl = math.ceil(longest_window + lateness) + 1
        reward_seconds = round_.maturity_seconds + max(layout.exposure.ends, default=0)
        event_ttl = math.ceil(1000 * (reward_seconds + EVENT_RETENTION_SECONDS))
        half_life, sticky_seconds = experiment.half_life_seconds, experiment.get_sticky_seconds()
        shared: dict[str, Any] = {
            "version": version,
            "round": round_.number,
            "arm_changes": round_.arm_changes,
            "trial_ttl": trial_ttl,
            "sticky_ms": 1000 * sticky_seconds if sticky_seconds else _NEVER_MS,
            "cohort_ms": half_life and 1000 * half_life / COHORT_RULE.cohorts_per_half_life,
        }
        is_retired = [arm not in variants.active_arms for arm in range(len(variants.arms))]
        choosing: dict[str, Any] = {
            "control": variants.control,
            "retired": bytes(is_retired).rstrip(b"\0"),
            "unit_mode": unit_mode,
        }
        # Per-request explore may never end and stores no units, so it keeps event ids briefly.
        is_unbounded = unit_mode is UnitMode.PER_REQUEST and not round_.plan
        rewarding: dict[str, Any] = {
            "lateness": lateness,
            "lateness_increases": [
                {"at": to_milliseconds(at), "previous": 1000 * seconds}
                for at, seconds in round_.lateness_increases
            ],
            "event_ttl": trial_ttl if is_unbounded else event_ttl,
            "event_key_ttl": event_ttl,
            "started": to_milliseconds(round_.started_at),
            "explore_ended": round_.explore_ended_at and to_milliseconds(round_.explore_ended_at),
            "explore_swept": "explore" in round_.swept,
            "confirm_swept": "confirm" in round_.swept,
            "metrics": [
                omit_unset(
                    {
                        "number": number,
                        "binary": metric.kind == "binary",
                        "optimized": metric.name == experiment.optimize,
                        "per_decision": experiment.is_per_decision(metric),
                        "window": 1000 * experiment.get_window_seconds(metric),
                        "cap": metric.cap,
                        "limit": metric.limit,
                        "sign": get_goal_sign(metric.goal),
                    }
                )
                for number, metric in enumerate(experiment.metrics, 1)
            ],
        }
        if round_.plan:
            choosing["plan"] = omit_unset(
                build_choice_settings(round_, variants, layout, *schedule)
            )
            rewarding["plan"] = omit_unset(build_reward_settings(round_, variants, layout))
        self.choose = pack_value(omit_unset(shared | choosing))
        self.reward = pack_value(omit_unset(shared | rewarding))
