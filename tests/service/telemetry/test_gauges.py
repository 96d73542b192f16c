import asyncio
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from bandit.engine import Engine
from service.telemetry import gauges

pytestmark = pytest.mark.anyio


class GaugeHarness:
    """An engine's gauges, and the experiments whose state the last scrape worked out."""

    def __init__(self, engine):
        self.engine, self.shown, self.before_show = engine, [], lambda: None
        self._gauges = gauges.Gauges(self)

    def __getattr__(self, name):
        return getattr(self.engine, name)

    async def show(self, name):
        self.shown.append(name)
        self.before_show()
        return await self.engine.show(name)

    async def scrape_gauge(self, gauge):
        """Return the values of `gauge`, keyed by its label values in the order of their names."""
        self.shown = []
        return {
            " ".join(sample.labels.values()): sample.value
            for family in text_string_to_metric_families((await self._gauges.read_gauges()).text)
            for sample in family.samples
            if sample.name == f"pullarm_{gauge}"
        }

    async def create_experiments(self, *names, **fields):
        for name in names:
            await self.engine.create({"name": name, "arms": ["a", "b"], **fields})


@pytest.fixture
async def harness(redis_server, tmp_path, monkeypatch):
    monkeypatch.setattr(gauges, "WAIT_SECONDS", 60)
    options = {"log_dir": tmp_path / "log", "deadline_seconds": 20, "flush_seconds": 3_600}
    async with Engine.open(redis_server.url, **options) as engine:
        yield GaugeHarness(engine)


async def test_only_experiments_that_changed_are_read_again(harness):
    await harness.create_experiments("idle", "busy", "paused")
    assert await harness.scrape_gauge("experiment_paused") == {"busy": 0, "idle": 0, "paused": 0}
    assert await harness.scrape_gauge("last_reward_timestamp_seconds") == {}
    assert harness.shown == []

    arm = (await harness.engine.choose("busy", unit_id="u"))["arm"]
    await harness.engine.pause("paused")
    assert (await harness.scrape_gauge("arm_trials"))[f"{arm} busy"] == 1
    assert set(harness.shown) == {"busy", "paused"}
    await harness.engine.reward("busy", unit_id="u")
    means = {f"{a.name} busy": a.posterior_mean for a in (await harness.engine.show("busy")).arms}
    assert means.items() <= (await harness.scrape_gauge("arm_posterior_mean")).items()
    assert await harness.scrape_gauge("log_backlog_events") == {"busy": 2, "idle": 0, "paused": 0}
    await harness.engine.flush()
    assert (await harness.scrape_gauge("log_backlog_events"))["busy"] == 0


async def test_busy_experiments_take_turns_and_a_step_never_waits(harness, monkeypatch):
    monkeypatch.setattr(gauges, "READS_PER_SCRAPE", 2)
    await harness.create_experiments(*"pqrstu")
    await harness.scrape_gauge("redis_up")
    read_names = []
    for unit in range(3):
        for name in "pqrstu":
            await harness.engine.choose(name, unit_id=unit)
        assert (await harness.scrape_gauge("reading_lag_seconds"))[""] > 0
        read_names += harness.shown
    assert sorted(read_names) == list("pqrstu")
    await harness.engine.conclude(read_names[-1], "b")
    assert (await harness.scrape_gauge("experiment_phase"))[read_names[-1]] == 2


async def test_an_exploring_experiment_is_read_before_any_report(harness):
    await harness.create_experiments("a-test", plan={"mde": 0.01, "baseline": 0.2})
    await harness.create_experiments("exploring")
    await harness.scrape_gauge("redis_up")
    for name in ("a-test", "exploring"):
        await harness.engine.choose(name, unit_id="u")
    await harness.scrape_gauge("redis_up")
    assert harness.shown == ["exploring", "a-test"]


async def test_a_deleted_experiment_leaves_and_its_name_starts_afresh(harness):
    await harness.create_experiments("gone", "reused")
    await harness.engine.choose("reused", unit_id="u")
    await harness.scrape_gauge("redis_up")
    for name in ("gone", "reused"):
        await harness.engine.conclude(name, "a")
        await harness.engine.delete(name)
    await harness.create_experiments("reused", arms=["c", "d"])
    assert await harness.scrape_gauge("arm_trials") == {"c reused": 0, "d reused": 0}
    await harness.engine.choose("reused", unit_id="u")
    assert sum((await harness.scrape_gauge("arm_trials")).values()) == 1


async def test_a_test_shows_its_harm_its_split_and_its_verdict(harness):
    guardrail = {"kind": "mean", "role": "guardrail", "goal": "lower", "margin": 5}
    metrics = [{"name": "click"}, {"name": "ms", **guardrail}, {"name": "kb", **guardrail}]
    plan = {"mde": 0.01, "baseline": 0.2}
    await harness.create_experiments("home", metrics=metrics, plan=plan, on_harm="alert")
    decisions = await harness.engine.choose_batch("home", [{"unit_id": n} for n in range(400)])
    for metric, harm in (("ms", 80), ("kb", 0)):
        values = [n % 10 + harm * (each["arm"] == "b") for n, each in enumerate(decisions)]
        event = {"metric": metric, "event_id": "e"}
        await harness.engine.reward_batch(
            "home", [{"unit_id": n, "value": value, **event} for n, value in enumerate(values)]
        )
    report = await harness.engine.report("home")
    assert await harness.scrape_gauge("guardrail_harmed") == {"b home ms": 1, "b home kb": 0}
    assert await harness.scrape_gauge("srm_p_value") == {"home": report.srm.p_value}
    assert await harness.scrape_gauge("srm_alarm") == {"home": report.srm.alarm}
    assert await harness.scrape_gauge("arm_units") == {
        f"{a} home": n for a, n in report.units.items()
    }
    assert await harness.scrape_gauge("experiment_verdict") == {}
    await harness.engine.conclude("home", "a")
    verdict = (await harness.engine.report("home")).verdict
    assert await harness.scrape_gauge("experiment_verdict") == {f"home {verdict}": 1}


async def test_a_redis_that_hangs_half_way_ends_the_scrape(harness, redis_server, monkeypatch):
    await harness.create_experiments(*"pqrstu")
    stop = redis_server.process.send_signal
    harness.before_show = lambda: harness.shown[-1] == "s" and stop(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(gauges, "WAIT_SECONDS", 2)
        patch.setattr("bandit.store.redis.connection.TIMEOUT_SECONDS", 600)
        try:
            assert await asyncio.wait_for(harness.scrape_gauge("redis_up"), 30) == {"": 0}
        finally:
            harness.before_show = lambda: None
            stop(signal.SIGCONT)
    assert len(await harness.scrape_gauge("experiment_phase")) == 6


async def test_without_redis_no_old_figure_is_given(harness, redis_server):
    await harness.create_experiments("home")
    assert await harness.scrape_gauge("experiment_phase") == {"home": 0}
    redis_server.kill()
    assert await harness.scrape_gauge("redis_up") == {"": 0}
    assert await harness.scrape_gauge("experiment_phase") == {}
