"""The series that come from Redis, and so are the same on every replica.

An experiment's state and report take milliseconds to compute. So each worker keeps its last
reading as text, and a scrape reads again only what has changed.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import get_args

from bandit.analysis import Report
from bandit.engine import Activity, Engine, State
from bandit.engine.reporting.holdout import HoldoutReport
from bandit.errors import Conflict, NotFound, Unavailable
from bandit.messages import Phase
from service.telemetry.exposition import format_header, format_series

logger = logging.getLogger(__name__)

WAIT_SECONDS = 3.0  # for readings, which then go on in the background
PING_SECONDS = 1.0
READS_PER_SCRAPE = 100  # of experiments that only had traffic, in one scrape
IDLE_SECONDS = 300  # windows close and counts decay without any traffic

HELP = {
    "redis_up": "Whether Redis answered.",
    "reading_lag_seconds": "The age of the oldest reading that waits for its turn to be renewed.",
    "expected_regret": "Explore's expected loss, in the optimised metric's units.",
    "expected_regret_per_trial": "The same for one trial at the present weights.",
    "expected_reward_per_trial": "Expected reward for one trial at the present weights.",
    "experiment_phase": "0 is explore, 1 confirm and 2 concluded.",
    "experiment_lost": "1 while this replica serves an experiment that Redis has lost.",
    "experiment_paused": "1 while everyone gets control.",
    "experiment_verdict": "1 for the verdict of this round's test, once there is one.",
    "srm_p_value": "That the test's arms hold their planned shares.",
    "srm_alarm": "1 if they do not, overall or in one period.",
    "alarm": "1 while explore or the test raises this alarm.",
    "guardrail_harmed": "1 if the arm is significantly beyond it, overall or in a segment.",
    "last_reward_timestamp_seconds": "When a reward last counted.",
    "log_backlog_events": "Events in Redis that are not in the log's files yet.",
    "holdout_units": "The units that the holdout measures.",
    "holdout_effect": "The served units' gain over the holdout, and its always-valid interval.",
    "arm_weight": "The arm's present share of traffic.",
    "arm_p_best": "The probability that the arm is best.",
    "arm_posterior_mean": "Rewards per trial so far, had the arm seen the average traffic.",
    "arm_trials": "The arm's explore trials.",
    "arm_units": "The arm's units in the test.",
}


@dataclass(frozen=True)
class _Reading:
    incarnation: str
    before: Activity  # taken first, so that whatever came during the reading shows as a change
    read_at: float
    expires_at: float
    reported: bool
    lines: dict[str, str]  # by gauge


@dataclass(frozen=True)
class GaugeText:
    text: str
    experiments: frozenset[str] | None  # those that exist; None if that is unknown


class Gauges:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._readings: dict[str, _Reading] = {}
        self._activity: dict[str, Activity] = {}
        self._waiting: set[str] = set()
        self._lost_names: list[str] = []
        self._refresh_task: asyncio.Task[bool] | None = None

    async def read_gauges(self) -> GaugeText:
        """Return the gauges. Without Redis there is only `redis_up`, never a stale value."""
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                is_up = await self._wait_for_refresh()
            experiments = frozenset((*self._activity, *self._lost_names)) if is_up else None
        except TimeoutError:  # Redis is hung, or there is a lot to read
            is_up, experiments = await self._is_redis_up(), None
        lines: dict[str, list[str]] = {name: [] for name in HELP}
        lines["redis_up"].append(_format_line("redis_up", is_up))
        if is_up:
            for gauge, line in self._iterate_lines():
                lines[gauge].append(line)
        text = "".join(
            format_header(f"pullarm_{name}", "gauge", help_text) + "".join(lines[name])
            for name, help_text in HELP.items()
        )
        return GaugeText(text, experiments)

    def _iterate_lines(self) -> Iterator[tuple[str, str]]:
        now, lag = time.monotonic(), 0.0
        for name, reading in self._readings.items():
            yield from reading.lines.items()
            activity = self._activity.get(name, reading.before)
            for gauge, value in (
                ("log_backlog_events", activity.backlog),
                ("last_reward_timestamp_seconds", activity.last_reward_seconds),
            ):
                if value is not None:
                    yield gauge, _format_line(gauge, value, experiment=name)
            if name in self._waiting:
                lag = max(lag, now - reading.read_at)
        for name in self._lost_names:
            yield "experiment_lost", _format_line("experiment_lost", 1, experiment=name)
        yield "reading_lag_seconds", _format_line("reading_lag_seconds", round(lag, 3))

    async def _is_redis_up(self) -> bool:
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self._engine.ping(), PING_SECONDS)
            return True
        return False

    async def _wait_for_refresh(self) -> bool:
        """Apply the changes made before this call. Concurrent scrapes share the work."""
        if self._refresh_task:
            await asyncio.wait([self._refresh_task])
        if self._refresh_task is None or self._refresh_task.done():
            self._refresh_task = asyncio.create_task(self._refresh_readings())
        return await asyncio.shield(self._refresh_task)

    async def _refresh_readings(self) -> bool:
        try:
            self._lost_names = await self._engine.list_lost_experiments()
            for name in await self._list_stale_experiments():
                await self._read_experiment(name)
                self._waiting.discard(name)
        except Unavailable:
            return False
        return True

    async def _list_stale_experiments(self) -> list[str]:
        """List new and changed experiments, then the oldest readings of those with traffic."""
        known = {name: reading.incarnation for name, reading in self._readings.items()}
        incarnations = {name: known.get(name, "") for name in await self._engine.names()}
        activities = await self._engine.read_activity(incarnations)
        self._activity = {
            name: activity for name, activity in activities.items() if activity.version
        }
        self._readings = {name: self._readings[name] for name in known if name in self._activity}
        changed_names, names_with_traffic, now = [], [], time.monotonic()
        for name, activity in self._activity.items():
            previous = self._readings.get(name)
            if previous is None or previous.before.version != activity.version:
                changed_names.append(name)
            elif previous.before.logged != activity.logged or now > previous.expires_at:
                names_with_traffic.append(name)
        self._waiting = {*changed_names, *names_with_traffic}
        oldest = sorted(names_with_traffic, key=lambda name: self._readings[name].read_at)[
            :READS_PER_SCRAPE
        ]
        # Reports yield to serving, so the experiments that need none go before them.
        return changed_names + sorted(oldest, key=lambda name: self._readings[name].reported)

    async def _read_experiment(self, name: str) -> None:
        previous, read_at = self._readings.get(name), time.monotonic()
        try:
            if previous and previous.before.version == self._activity[name].version:
                incarnation = previous.incarnation
            else:  # the name may have been deleted and used again
                incarnation = (await self._engine.show(name)).incarnation
                self._activity |= await self._engine.read_activity({name: incarnation})
            state = await self._engine.show(name)
            report = await self._engine.report(name) if state.plan else None
            holdout = await self._engine.holdout(name, False) if state.holdout_share else None
        except NotFound, Conflict:  # it took a step meanwhile, or is in a newer format
            return
        except Unavailable:
            raise
        except Exception:
            logger.exception("The gauges of %s cannot be read", name)  # the others still are
            return
        lines = dict.fromkeys(HELP, "")
        for gauge, value, labels in chain(
            _iterate_samples(state, report), _iterate_holdout(holdout)
        ):
            lines[gauge] += _format_line(gauge, value, experiment=name, **labels)
        changes_with_time = state.phase == "confirm" or state.half_life_seconds
        expires_at = read_at + IDLE_SECONDS if changes_with_time else float("inf")
        self._readings[name] = _Reading(
            incarnation, self._activity[name], read_at, expires_at, report is not None, lines
        )


def _format_line(gauge: str, value: float, **labels: str) -> str:
    return f"{format_series(f'pullarm_{gauge}', labels)}{float(value)}\n"


def _iterate_holdout(report: HoldoutReport | None) -> Iterator[tuple[str, float, dict[str, str]]]:
    if report is None:
        return
    for group, unit_count in report.units.items():
        yield "holdout_units", unit_count, {"group": group}
    for each in report.comparisons:
        values = (each.effect, *(each.ci or (None, None)))
        for bound, value in zip(("estimate", "lower", "upper"), values, strict=True):
            if value is not None:
                yield "holdout_effect", value, {"metric": each.metric, "bound": bound}


def _iterate_samples(
    state: State, report: Report | None
) -> Iterator[tuple[str, float, dict[str, str]]]:
    yield "expected_regret", state.regret, {}
    yield "expected_regret_per_trial", state.regret_per_trial, {}
    yield "expected_reward_per_trial", sum(a.weight * a.posterior_mean for a in state.arms), {}
    yield "experiment_phase", get_args(Phase).index(state.phase), {}
    yield "experiment_paused", state.paused, {}
    for arm in state.arms:
        for field in ("weight", "p_best", "posterior_mean", "trials"):
            yield f"arm_{field}", getattr(arm, field), {"arm": arm.name}
    alarms = (*state.alarms, *(report.alarms if report else ()))
    for code, name, metric in dict.fromkeys((each.code, each.arm, each.metric) for each in alarms):
        yield "alarm", 1, {"code": code, "arm": name or "", "metric": metric or ""}
    if report is None:
        return
    if report.verdict:
        yield "experiment_verdict", 1, {"verdict": report.verdict}
    if report.srm.p_value is not None:
        yield "srm_p_value", report.srm.p_value, {}
    yield "srm_alarm", report.srm.alarm, {}
    for name, units in report.units.items():
        yield "arm_units", units, {"arm": name}
    harmed = {(each.arm, each.metric) for each in report.guardrails if each.status == "beyond"}
    for name, metric in dict.fromkeys((each.arm, each.metric) for each in report.guardrails):
        yield "guardrail_harmed", (name, metric) in harmed, {"arm": name, "metric": metric}
