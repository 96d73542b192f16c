"""Runs the lifecycle: explores, freezes the leader, waits for the verdict and concludes.

Each step follows from the server's state, so the demo carries on from wherever an earlier run,
or a person at the dashboard, has left the experiment.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from bandit import limits
from service.cli.demo import shop
from service.cli.remote import ApiClient, Document

# No minimum duration, so that the test ends when it has its units.
_PLAN = {"mde": 0.01, "baseline": shop.BASE_RATE, "min_duration_seconds": 0}
_FREEZE_P_BEST = 0.95  # the P(best) at which to freeze
_MIN_TRIALS = 12_000
_MAX_TRIALS = 24_000  # after which the best challenger is tested, whatever its P(best)
_TICK_SECONDS = 0.25
_MAX_ROUNDS = 100  # then the experiment is made anew, so that its record stays small


@dataclass(frozen=True)
class DemoSnapshot:
    state: Document
    device_rates: shop.DeviceRates
    report: Document | None  # None unless there is a test

    @property
    def rates(self) -> dict[str, float]:
        return shop.average_rates(self.device_rates)


class DemoRunner:
    """Drives `definition` through `client`, with `rate` shoppers a second drawn from `seed`."""

    def __init__(self, client: ApiClient, definition: Document, seed: int, rate: int) -> None:
        self._client, self._seed = client, seed
        self._definition, self._name = definition, definition["name"]
        self._traffic = shop.TrafficGenerator(client, self._name, Random(seed))
        self._batch_size = min(max(round(rate * _TICK_SECONDS), 1), limits.BATCH)
        self._tick_seconds = self._batch_size / rate

    def run_round(self) -> Iterator[DemoSnapshot]:
        """Run one round, and yield a snapshot each tick. The last is the conclusion."""
        state = self._start_round()
        while True:
            next_time = time.monotonic() + self._tick_seconds
            report = self._client.get_json(self._name, "report") if state["plan"] else None
            snapshot = DemoSnapshot(state, shop.compute_device_rates(state, self._seed), report)
            yield snapshot
            if state["phase"] == "concluded":
                return
            state = self._run_step(snapshot)
            time.sleep(max(next_time - time.monotonic(), 0))

    def _start_round(self) -> Document:
        state = self._client.post_json(body=self._definition)
        if state["phase"] != "concluded":
            return state
        if state["round"] >= _MAX_ROUNDS:
            self._client.request_json("DELETE", self._name)
            return self._start_round()
        arms = [model for model in shop.MODELS if model != state["concluded_arm"]]
        return self._client.post_json(self._name, "next-round", body={"arms": arms})

    def _run_step(self, snapshot: DemoSnapshot) -> Document:
        state, report = snapshot.state, snapshot.report
        if report and report["verdict"]:
            arm = report["winner"] or report["control"]
            note = f"The demo followed the verdict: {report['verdict']}."
            return self._client.post_json(self._name, "conclude", body={"arm": arm, "note": note})
        if state["phase"] == "explore" and (winner := _select_winner(state)):
            return self._client.post_json(self._name, "freeze", body=_PLAN | {"winner": winner})
        self._traffic.send_visits(self._batch_size, snapshot.device_rates)
        return self._client.get_json(self._name)


def _select_winner(state: Document) -> str | None:
    trials = sum(arm["trials"] for arm in state["arms"])
    if state["personalize_by"]:
        return "policy" if trials >= _MAX_TRIALS else None
    challengers = [a for a in state["arms"] if a["active"] and a["name"] != state["control"]]
    for best in sorted(challengers, key=lambda arm: arm["p_best"])[-1:]:
        if trials >= (_MIN_TRIALS if best["p_best"] >= _FREEZE_P_BEST else _MAX_TRIALS):
            return str(best["name"])
    return None
