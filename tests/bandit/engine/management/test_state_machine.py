"""Random lifecycles of one experiment, run on two engines that share a Redis and on a model."""

import asyncio
import itertools
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from hashlib import sha256

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from bandit.engine import Engine
from bandit.errors import Conflict, NotFound

ARMS = "abcde"
UNITS = [f"u{number}" for number in range(8)]

engine_indices = st.integers(0, 1)
arms = st.sampled_from(ARMS)
units = st.sampled_from(UNITS)
# Most random steps should carry traffic, so a step that ends a phase is often skipped.
biased_booleans = st.sampled_from([True, False, False])


def hash_unit(salt, unit):
    return int(sha256(f"{salt}:{unit}".encode()).hexdigest()[:12], 16) / 16**12


@dataclass(eq=False)
class Trial:
    unit: str
    decision: dict
    success: bool = False


@dataclass
class Round:
    active: dict  # by arm, control first
    challengers: list | None = None
    phase: str = "explore"
    paused: bool = False
    trials: list = field(default_factory=list)
    sticky_trials: dict = field(default_factory=dict)  # a unit's sticky explore trial
    enrolled: dict = field(default_factory=dict)  # a unit's arm in confirm
    plan: dict | None = None
    salt: str = ""
    concluded: str | None = None

    @property
    def control(self):
        return next(iter(self.active))


class LifecycleMachine(RuleBasedStateMachine):
    def __init__(self, run, engines, name, coverage):
        super().__init__()
        self.run, self.engines, self.name, self.coverage = run, engines, name, coverage

    def call_engine(self, engine_index, method, *arguments, **options):
        self.engine_index = engine_index
        return self.run(
            getattr(self.engines[engine_index], method)(self.name, *arguments, **options)
        )

    def take_step(self, engine_index, error_code, method, *arguments):
        """Take a step, then retry it on the same engine. False if the model says it is refused."""
        self.coverage[method, error_code] += 1
        if error_code:
            with pytest.raises((Conflict, NotFound)) as raised:
                self.call_engine(engine_index, method, *arguments)
            assert raised.value.code == error_code
            return False
        self.state = self.call_engine(engine_index, method, *arguments)
        assert self.call_engine(engine_index, method, *arguments).history == self.state.history
        return True

    def get_phase_error(self, *phases):
        return None if self.round.phase in phases else "wrong_phase"

    @property
    def round(self):
        return self.rounds[-1]

    @initialize(
        engine_index=engine_indices, sticky=st.booleans(), traffic_end=st.sampled_from([1.0, 0.6])
    )
    def create_experiment(self, engine_index, sticky, traffic_end):
        self.engine_index, self.sticky, self.traffic_end, self.overrides = (
            engine_index,
            sticky,
            traffic_end,
            {},
        )
        self.rounds, self.issued = [Round(dict.fromkeys("abc", True))], []
        definition = {"name": self.name, "arms": list("abc"), "sticky": sticky}
        definition |= {"traffic": [0, traffic_end], "uniform_share": 0.5}
        assert self.run(self.engines[engine_index].create(definition))[1]

    @rule(engine_index=engine_indices, unit_ids=st.lists(units, min_size=1, max_size=8))
    def choose_arms(self, engine_index, unit_ids):
        self.choose_among(engine_index, unit_ids, None)

    @rule(
        engine_index=engine_indices,
        unit_ids=st.lists(units, min_size=1, max_size=4),
        eligible=st.sets(arms),
    )
    def choose_among(self, engine_index, unit_ids, eligible):
        options = {} if eligible is None else {"eligible": sorted(eligible)}
        decisions = self.call_engine(
            engine_index, "choose_batch", [{"unit_id": unit} | options for unit in unit_ids]
        )
        allowed = [
            arm
            for arm in ARMS
            if self.round.active.get(arm) and (eligible is None or arm in eligible)
        ]
        for unit, decision in zip(unit_ids, decisions, strict=True):
            self.coverage[decision["reason"]] += 1
            assert decision["arm"] in (allowed or [None])
            assert (decision["arm"], decision["reason"]) == self.get_expected_decision(
                unit, allowed, decision
            )
            assert decision["recorded"] == (decision["reason"] in ("sampled", "sticky", "split"))
            assert decision["recorded"] == (decision["decision_id"] is not None)

    def get_expected_decision(self, unit, allowed, decision):
        """Return the arm and reason expected for `unit`. Only a new draw is from `decision`."""
        now = self.round
        fallback_arm = now.control if now.control in allowed else next(iter(allowed), None)
        if fixed := self.get_fixed_decision(unit):
            return fixed if fixed[0] in allowed else (fallback_arm, "ineligible")
        if now.phase == "confirm":
            tested = [now.control, now.plan["winner"]]
            arm = tested[hash_unit(now.salt, unit) >= 0.5]
            if not set([arm] if unit in now.enrolled else tested) <= set(allowed):
                return fallback_arm, "ineligible"
            now.enrolled[unit], reason = arm, "split"
        else:
            arm, reason = decision["arm"], "sampled"
        stored = now.sticky_trials.get(unit)
        if stored and now.active[stored.decision["arm"]]:
            if stored.decision["arm"] not in allowed:
                return fallback_arm, "ineligible"
            assert decision == stored.decision | {"reason": "sticky"}
            return stored.decision["arm"], "sticky"
        if not allowed:
            return None, "ineligible"
        trial = Trial(unit, decision)
        now.trials.append(trial)
        self.issued.append((now, trial))
        if self.sticky:
            now.sticky_trials[unit] = trial
        return arm, reason

    def get_fixed_decision(self, unit):
        now = self.round
        if now.concluded:
            return now.concluded, "concluded"
        if now.paused:
            return now.control, "paused"
        if now.active.get(self.overrides.get(unit)):
            return self.overrides[unit], "forced"
        if hash_unit(f"surface/{self.name}", unit) >= self.traffic_end:
            return now.control, "excluded"
        return None

    @rule(engine_index=engine_indices, indices=st.lists(st.integers(0, 40), min_size=1, max_size=5))
    def reward_decisions(self, engine_index, indices):
        for index in indices if self.issued else ():
            round_, trial = self.issued[-1 - index % len(self.issued)]
            status = self.call_engine(
                engine_index, "reward", decision_id=trial.decision["decision_id"]
            )["status"]
            if self.sticky:  # a unit's latest trial in a phase replaces its earlier ones
                latest = self.find_latest_trial(round_, trial.unit, trial.decision["phase"])
                trial = latest if latest.decision["arm"] == trial.decision["arm"] else None
            self.check_receipt(status, trial if round_ is self.round else None, "expired")

    @rule(engine_index=engine_indices, unit=units)
    def reward_unit(self, engine_index, unit):
        if self.sticky:
            status = self.call_engine(engine_index, "reward", unit_id=unit)["status"]
            self.check_receipt(
                status, self.find_latest_trial(self.round, unit, "confirm", "explore"), "ignored"
            )

    def find_latest_trial(self, round_, unit, *phases):
        matching = [t for t in round_.trials if t.unit == unit and t.decision["phase"] in phases]
        return matching[-1] if matching else None

    def check_receipt(self, status, trial, default_status):
        self.coverage[status] += 1
        assert status == (
            ("duplicate" if trial.success else "recorded") if trial else default_status
        )
        if trial:
            trial.success = True

    @rule(engine_index=engine_indices, unit=units)
    def look_up_assignment(self, engine_index, unit):
        now = self.round
        stored = now.sticky_trials.get(unit)
        arm = now.enrolled.get(unit) if now.plan else stored and stored.decision["arm"]
        if now.active.get(arm):
            assert self.call_engine(engine_index, "assignment", unit)["arm"] == arm
        else:
            with pytest.raises(NotFound):
                self.call_engine(engine_index, "assignment", unit)

    @rule(engine_index=engine_indices, arm=arms)
    def add_arm(self, engine_index, arm):
        if self.take_step(engine_index, self.get_phase_error("explore"), "add_arm", arm):
            self.round.active.setdefault(arm, True)

    @rule(engine_index=engine_indices, arm=arms, active=st.booleans())
    def retire_or_restore(self, engine_index, arm, active):
        error_code = self.get_phase_error("explore")
        if not error_code and arm not in self.round.active:
            error_code = "arm_not_found"
        if not error_code and arm == self.round.control and not active:
            error_code = "control_stays_active"
        if self.take_step(engine_index, error_code, "set_active", arm, active):
            self.round.active[arm] = active

    @rule(engine_index=engine_indices, paused=biased_booleans)
    def pause_or_resume(self, engine_index, paused):
        if self.take_step(
            engine_index,
            self.get_phase_error("explore", "confirm"),
            "pause" if paused else "resume",
        ):
            self.round.paused = paused

    @rule(
        engine_index=engine_indices,
        unit=units,
        arm=arms,
        traffic_increase=st.sampled_from([0, 0.2]),
    )
    def update_fields(self, engine_index, unit, arm, traffic_increase):
        self.overrides = {unit: arm} if arm in self.round.active else {}
        self.traffic_end = min(1.0, self.traffic_end + traffic_increase)
        self.take_step(
            engine_index,
            None,
            "change",
            {"overrides": self.overrides, "traffic": [0, self.traffic_end]},
        )

    @rule(engine_index=engine_indices, winner=arms)
    def freeze_round(self, engine_index, winner):
        now, plan = self.round, {"winner": winner, "mde": 0.01, "baseline": 0.1}
        if not now.active.get(winner) or winner == now.control:
            return
        is_retry = now.phase == "confirm" and plan == now.plan
        error_code = None if is_retry else self.get_phase_error("explore")
        if self.take_step(engine_index, error_code, "freeze", plan) and not is_retry:
            now.phase, now.plan, now.salt, now.sticky_trials = (
                "confirm",
                plan,
                self.state.plan.salt,
                {},
            )

    @rule(engine_index=engine_indices, arm=arms, is_enabled=biased_booleans)
    def conclude_or_roll_back(self, engine_index, arm, is_enabled):
        now = self.round
        if arm not in now.active or not (is_enabled or now.concluded):
            return
        if self.take_step(
            engine_index, None if now.active[arm] else "arm_retired", "conclude", arm
        ):
            self.coverage["rollback"] += now.concluded not in (None, arm)
            now.phase, now.concluded, now.paused = "concluded", arm, False

    @rule(
        engine_index=engine_indices, challengers=st.lists(arms, min_size=2, max_size=3, unique=True)
    )
    def start_next_round(self, engine_index, challengers):
        is_retry = self.round.phase == "explore" and challengers == self.round.challengers
        error_code = None if is_retry else self.get_phase_error("concluded")
        if self.take_step(engine_index, error_code, "next_round", challengers) and not is_retry:
            active = dict.fromkeys([self.round.concluded, *challengers], True)
            self.rounds.append(Round(active, challengers))
            kept = self.round.active
            self.overrides = {unit: arm for unit, arm in self.overrides.items() if arm in kept}

    @rule(
        engine_order=st.lists(engine_indices, min_size=11, max_size=11),
        winner=st.sampled_from("bc"),
    )
    def finish_round(self, engine_order, winner):
        """Take the round to its end, which single random steps would seldom do."""
        engine_index = iter(engine_order)
        self.choose_arms(next(engine_index), UNITS[:5])
        self.freeze_round(next(engine_index), winner)
        self.choose_arms(next(engine_index), UNITS[3:])
        self.reward_decisions(next(engine_index), [0, 1, 6])
        self.conclude_or_roll_back(next(engine_index), "a", is_enabled=True)
        self.conclude_or_roll_back(next(engine_index), winner, is_enabled=True)
        self.choose_arms(next(engine_index), UNITS[:2])
        self.start_next_round(next(engine_index), ["b", "c", "a"])
        self.choose_arms(next(engine_index), UNITS[2:6])
        self.reward_decisions(next(engine_index), [0, 4, 5, 6])
        self.assert_reports_match(next(engine_index))

    @rule(engine_index=engine_indices, sticky=st.booleans(), is_enabled=biased_booleans)
    def delete_and_create_again(self, engine_index, sticky, is_enabled):
        if self.round.phase != "concluded":
            self.take_step(engine_index, "wrong_phase", "delete")
        if is_enabled:
            self.conclude_or_roll_back(engine_index, self.round.control, is_enabled)
            self.call_engine(engine_index, "delete")
            self.coverage["delete", None] += 1
            orphans = [{"decision_id": trial.decision["decision_id"]} for _, trial in self.issued]
            self.create_experiment(engine_index, sticky, 1.0)
            for outcome in self.call_engine(1 - engine_index, "reward_batch", orphans):
                assert outcome.code == "decision_not_found"

    @invariant()
    def assert_counts_match(self):
        # Only the engine that acted is asked, so that the other stays out of date.
        state, now = self.call_engine(self.engine_index, "show"), self.round
        assert (state.round, state.phase, state.paused) == (len(self.rounds), now.phase, now.paused)
        assert [(arm.name, arm.active) for arm in state.arms] == list(now.active.items())
        assert sum(arm.weight for arm in state.arms) == pytest.approx(1)
        explored = [trial for trial in now.trials if trial.decision["phase"] == "explore"]
        for arm in state.arms:
            outcomes = [trial.success for trial in explored if trial.decision["arm"] == arm.name]
            assert (arm.trials, arm.successes) == (len(outcomes), sum(outcomes))
            assert arm.active or arm.weight == 0

    @rule(engine_index=engine_indices)
    def assert_reports_match(self, engine_index):
        for number, round_ in enumerate(self.rounds, 1):
            if round_.plan:
                report = self.call_engine(engine_index, "report", number)
                assert +Counter(report.units) == Counter(round_.enrolled.values())
                self.coverage["earlier report"] += round_ is not self.round
        if self.round.plan:
            rows = self.run(self.read_export(engine_index))
            assert {row["unit_id"]: row["arm"] for row in rows} == self.round.enrolled
            tested = [trial for trial in self.round.trials if trial.decision["phase"] == "confirm"]
            successes = Counter(trial.unit for trial in tested if trial.success)
            assert +Counter({row["unit_id"]: row["conversion"] for row in rows}) == successes

    async def read_export(self, engine_index):
        frames = await self.engines[engine_index].export(self.name)
        return [row async for frame in frames for row in frame.to_dicts()]

    def teardown(self):
        if hasattr(self, "rounds"):
            self.call_engine(0, "conclude", self.round.control)
            self.call_engine(0, "delete")


def run_every_step(machine):
    """Take each step and get each kind of decision, which a few random lifecycles might miss."""
    machine.create_experiment(0, True, 0.6)
    machine.reward_unit(1, UNITS[0])
    machine.choose_arms(0, UNITS * 2)
    machine.choose_among(1, UNITS, set())
    machine.reward_decisions(0, [0, 0])
    machine.add_arm(1, "d")
    machine.retire_or_restore(0, "d", False)
    machine.update_fields(1, UNITS[0], "b", 0.4)
    for is_paused in (True, False):
        machine.pause_or_resume(0, is_paused)
        machine.choose_arms(1, UNITS)
    machine.finish_round([0, 1] * 6, "b")
    machine.assert_counts_match()
    machine.delete_and_create_again(0, False, True)
    machine.teardown()


def test_two_engines_agree_with_the_model_through_any_lifecycle(redis_server):
    coverage, numbers, stack = Counter(), itertools.count(), AsyncExitStack()
    with asyncio.Runner() as runner:
        opening = (Engine.open(redis_server.url, deadline_seconds=30, seed=n) for n in (1, 2))
        engines = [runner.run(stack.enter_async_context(each)) for each in opening]
        run = runner.get_loop().run_until_complete
        try:
            run_every_step(LifecycleMachine(run, engines, "scripted", coverage))
            run_state_machine_as_test(
                lambda: LifecycleMachine(run, engines, f"life-{next(numbers)}", coverage),
                settings=settings(
                    max_examples=8,
                    stateful_step_count=40,
                    derandomize=True,
                    deadline=None,
                    phases=["generate"],
                    suppress_health_check=list(HealthCheck),
                ),
            )
        finally:
            runner.run(stack.aclose())

    steps = "add_arm set_active pause resume change freeze conclude next_round delete"
    reasons = "sampled sticky split concluded paused ineligible excluded forced"
    receipts = "recorded duplicate expired ignored"
    expected = {(step, None) for step in steps.split()} | {*reasons.split(), *receipts.split()}
    assert expected | {"rollback", "earlier report"} <= set(+coverage)
