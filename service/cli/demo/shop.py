"""The made-up shop: its recommenders, their true rates, and shoppers who use them over HTTP."""

import secrets
from collections.abc import Iterable
from random import Random
from statistics import fmean

from service.cli.remote import ApiClient, Document

NAME = "demo-shop"
BASE_RATE = 0.04
MODELS = ("bestsellers", "recently-viewed", "bought-together", "two-tower")
_LIFTS = (0.004, 0.012, 0.028)  # of the challengers over control
_PERSONALIZED_LIFTS = (0.004, 0.0, 0.04)  # on the first device; they rotate for the next
_DEVICES = ("mobile", "desktop")

DEFINITION: Document = {
    "name": NAME,
    "hypothesis": "A personal recommender wins more orders than the list of bestsellers.",
    "decision": "Which recommender fills the home page. All shoppers here are synthetic.",
    "arms": MODELS,
    "metrics": [{"name": "order"}],
    "segments": {"device": _DEVICES},
    "uniform_share": 0.04,
    # With the default window and lateness, a verdict would take days.
    "window_seconds": 4,
    "lateness_seconds": 0,
}
PERSONALIZED_DEFINITION = DEFINITION | {
    "name": "demo-personalized-shop",
    "hypothesis": "A recommender for each device wins more orders than the list of bestsellers.",
    "personalize_by": ["device"],
    "uniform_share": 0.1,
}

type DeviceRates = dict[str, dict[str, float]]  # by device, then by arm or frozen policy


def compute_device_rates(state: Document, seed: int) -> DeviceRates:
    """Return the true order rates in `state`. `seed` shuffles the lifts in each round."""
    is_personalized = bool(state["personalize_by"])
    challengers = [m for m in MODELS if m != (MODELS[0] if is_personalized else state["control"])]
    lifts, device_rates = list(_PERSONALIZED_LIFTS if is_personalized else _LIFTS), {}
    if state["round"] > 1:
        Random(f"{seed}/{state['round']}").shuffle(lifts)
    for device in _DEVICES:
        lift = dict(zip(challengers, lifts, strict=False))
        rates = {arm["name"]: BASE_RATE + lift.get(arm["name"], 0) for arm in state["arms"]}
        for name, policy in state["policies"].items():
            entry = next(e for e in policy["mapping"] if e["segments"] in ({}, {"device": device}))
            rates[name] = BASE_RATE + lift.get(entry["arms"][0], 0)
        device_rates[device] = rates
        if is_personalized:
            lifts = [*lifts[1:], lifts[0]]
    return device_rates


def average_rates(device_rates: DeviceRates) -> dict[str, float]:
    """Return each variant's mean of `device_rates`, since the devices are equally frequent."""
    by_device = list(device_rates.values())
    return {name: round(fmean(rates[name] for rates in by_device), 6) for name in by_device[0]}


def compute_true_regret(arms: Iterable[Document], rates: dict[str, float]) -> tuple[float, float]:
    """Return the regret of the trials in `arms` at `rates`, and that of an even split."""
    trials, best = {arm["name"]: arm["trials"] for arm in arms}, max(rates.values())
    regret = sum(count * (best - rates[arm]) for arm, count in trials.items())
    return regret, sum(trials.values()) * (best - sum(rates.values()) / len(rates))


class TrafficGenerator:
    """Shoppers who each visit once, and order at the true rate of the arm that they get."""

    def __init__(self, client: ApiClient, name: str, random: Random) -> None:
        self._client, self._name, self._random = client, name, random
        self._id_prefix = secrets.token_hex(4)  # so that a restarted demo sends new units
        self._visit_count = 0

    def send_visits(self, count: int, rates: DeviceRates) -> None:
        """Send `count` new shoppers, and their orders at `rates`."""
        random, first = self._random, self._visit_count
        self._visit_count += count
        devices = random.choices(_DEVICES, k=count)
        visits = [
            {"unit_id": f"{self._id_prefix}-{number}", "segments": {"device": device}}
            for number, device in enumerate(devices, first)
        ]
        orders = [
            {"decision_id": decision["decision_id"]}
            for device, decision in zip(devices, self._post_batch("choose", visits), strict=True)
            if decision.get("recorded")
            and random.random() < rates[device].get(decision["arm"], BASE_RATE)
        ]
        if orders:
            self._post_batch("reward", orders)

    def _post_batch(self, route: str, requests: list[Document]) -> list[Document]:
        response = self._client.post_json(self._name, f"{route}-batch", body={"requests": requests})
        return list(response["results"])
