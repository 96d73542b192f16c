"""What one worker counts. It is buffered, then added to the replica's totals in one call."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor

from bandit.engine.serving.record import Choice
from bandit.engine.serving.reward import RewardObservation
from service.telemetry.totals import Family, Labels, Totals

DECISIONS = Family(
    "pullarm_decisions_total", "Answers to choose.", ("experiment", "arm", "phase", "reason")
)
REWARDS = Family("pullarm_rewards_total", "Valid rewards.", ("experiment", "metric", "status"))
DURATION = Family(
    "pullarm_request_duration_seconds",
    "From a request's headers to its response.",
    ("route",),
    (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5),
)
DELAY = Family(
    "pullarm_reward_delay_seconds",
    "From a trial to the arrival of a reward that counted.",
    ("experiment",),
    (1, 10, 60, 300, 900, 3_600, 21_600, 86_400, 259_200, 604_800),
)
FLUSH_SECONDS = 0.1


class Counters:
    """`has_peers` is true if other workers add to the same `totals`."""

    def __init__(self, totals: Totals, *, has_peers: bool) -> None:
        self._totals = totals
        self._has_peers = has_peers
        self._executor = ThreadPoolExecutor(1)  # calls to `totals` block, and must stay in order
        self._decisions: list[Labels] = []
        self._rewards: list[Labels] = []
        self._durations: dict[str, list[float]] = defaultdict(list)
        self._delays: dict[str, list[float]] = defaultdict(list)
        self._timer: asyncio.TimerHandle | None = None

    def count_decisions(self, experiment: str, choices: list[Choice]) -> None:
        """Count those of `choices` that are decisions and not errors."""
        for choice in choices:
            if isinstance(choice, dict):
                labels = (experiment, choice["arm"] or "", choice["phase"], choice["reason"])
                self._decisions.append(labels)
        self._schedule_flush()

    def count_rewards(self, experiment: str, observations: list[RewardObservation]) -> None:
        """Count `observations` by status, and observe the delays of those that counted."""
        for observation in observations:
            self._rewards.append((experiment, observation.metric, observation.status))
            if observation.delay_ms >= 0:
                self._delays[experiment].append(observation.delay_ms / 1000)
        self._schedule_flush()

    def observe_duration(self, route: str, seconds: float) -> None:
        """Record that a request to `route` took `seconds`."""
        self._durations[route].append(seconds)
        self._schedule_flush()

    async def render_text(self, experiments: Container[str] | None) -> str:
        """Return the replica's totals as of this call. See `Totals.render_text`."""
        if self._has_peers:
            await asyncio.sleep(2.5 * FLUSH_SECONDS)
        self._flush_buffers()
        return await asyncio.wrap_future(
            self._executor.submit(self._totals.render_text, experiments)
        )

    def _schedule_flush(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(FLUSH_SECONDS, self._flush_buffers)

    def _flush_buffers(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        increments: dict[Family, dict[Labels, list[float]]] = {}
        for family, events in ((DECISIONS, self._decisions), (REWARDS, self._rewards)):
            increments[family] = {labels: [count] for labels, count in Counter(events).items()}
            events.clear()
        for family, observed in ((DURATION, self._durations), (DELAY, self._delays)):
            increments[family] = {
                (label,): family.count_observations(values) for label, values in observed.items()
            }
            observed.clear()
        self._executor.submit(self._totals.add_increments, increments)
