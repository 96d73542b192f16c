"""Load that records every response, and an audit of a service against those responses."""

import copy
import http.client
import json
import random
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, fields
from io import BytesIO
from itertools import pairwise
from urllib.parse import urlsplit

import polars as pl

from bandit.log import read_log
from tests.support.server import EXPERIMENTS, wait_until

METRICS = [
    {"name": "click", "kind": "binary", "role": "primary"},
    {"name": "revenue", "kind": "sum", "role": "secondary"},
]
KINDS = {
    "sticky": {},
    "per-request": {"sticky": False},
    "renewing": {"sticky_seconds": 1},
    "confirm": {"plan": {"mde": 0.001, "baseline": 0.05}},
}
_PERMANENT_KINDS = ("sticky", "confirm")  # whose units never change arm
_BEFORE_ANY_WINDOW = "2020-01-01T00:00:00Z"


@dataclass(frozen=True)
class Audit:
    """Each of these should be 0."""

    decisions_not_in_log: int
    rewards_not_in_log: int
    counted_twice: int
    units_forgotten: int
    arms_changed: int
    log_differs_from_counts_by: int
    choose_5xx: int
    unexpected_responses: int

    def get_faults(self):
        return {f.name: count for f in fields(self) if (count := getattr(self, f.name))}


class Ledger:
    """Sends load inside a `with`, to whichever servers `servers` holds at the time."""

    def __init__(self, servers, caller_count=4, pause_seconds=0.002, seed=0):
        self.servers, self._pause = servers, pause_seconds
        for name, definition in KINDS.items():
            servers[0].create(name, ["a", "b", "c"], metrics=METRICS, **definition)
        self.decisions = {name: {} for name in KINDS}  # id -> arm
        self.units = {name: {} for name in KINDS}  # unit -> arm
        self.rewards = {name: Counter() for name in KINDS}  # -> times answered `recorded`
        self.recorded_at = defaultdict(list)
        self.outcomes = Counter()
        self.degraded_seconds = []
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._threads = [
            threading.Thread(target=self._run_caller, args=(random.Random(f"{seed}:{number}"),))
            for number in range(caller_count)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def wait_for_progress(self, call_count=3, timeout_seconds=120):
        """Wait until each experiment has recorded new decisions in `call_count` more calls."""
        before = {name: len(self.recorded_at[name]) for name in KINDS}
        wait_until(
            lambda: all(len(self.recorded_at[n]) >= before[n] + call_count for n in KINDS),
            timeout_seconds,
        )

    def copy_state(self):
        """Return a copy that later responses do not change."""
        with self._lock:
            snapshot = copy.copy(self)
            for part in ("decisions", "units", "rewards", "outcomes"):
                setattr(snapshot, part, copy.deepcopy(getattr(self, part)))
        return snapshot

    def get_longest_gap(self, name):
        """Return the most seconds between two calls that recorded a new decision of `name`."""
        timestamps = self.recorded_at[name]
        return max(later - earlier for earlier, later in pairwise(timestamps))

    def _run_caller(self, rng):
        connections, known_units, pending_rewards = {}, defaultdict(list), defaultdict(list)
        while not self._stop.wait(self._pause):
            name, url = rng.choice(list(KINDS)), rng.choice(self.servers).url
            if url not in connections:
                connections[url] = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
            connection, size = connections[url], rng.choice([1, 1, 20])
            if rng.random() < 0.05:
                connection.close()  # so that a new worker gets its share
            units = [
                rng.choice(known_units[name])
                if known_units[name] and rng.random() < 0.3
                else _generate_id(rng)
                for _ in range(size)
            ]
            known_units[name] += units
            for decision_id in self._send_choices(connection, name, units):
                if rng.random() < 0.5:
                    sale = {
                        "metric": "revenue",
                        "event_id": _generate_id(rng),
                        "value": rng.randint(1, 99),
                    }
                    reward = {"decision_id": decision_id, **rng.choice([{"metric": "click"}, sale])}
                    if "value" in reward and rng.random() < 0.1:
                        reward["occurred_at"] = _BEFORE_ANY_WINDOW
                    # Queues deliver some rewards twice.
                    pending_rewards[name] += [reward] * rng.choice([1, 1, 2])
            if rewards := pending_rewards[name][-2 * size + 1 :]:
                pending_rewards[name][-len(rewards) :] = self._send_rewards(
                    connection, name, rewards
                )
        for connection in connections.values():
            connection.close()

    def _send_choices(self, connection, name, units):
        """Request decisions of `name` for `units`, and return the ids of the recorded ones."""
        start_time = time.monotonic()
        results = _post_requests(
            connection, f"{name}/choose", [{"unit_id": unit} for unit in units]
        )
        now, ids = time.monotonic(), []
        with self._lock:
            for unit, result in zip(units, results, strict=True):
                outcome = result.get("reason") or result["error"]["status"]
                self.outcomes["choose", outcome] += 1
                if result.get("recorded"):
                    ids.append(result["decision_id"])
                    self.decisions[name][ids[-1]] = arm = result["arm"]
                    if name in _PERMANENT_KINDS and self.units[name].setdefault(unit, arm) != arm:
                        self.outcomes["choose", "another arm"] += 1
            reasons = {result.get("reason") for result in results}
            if reasons & {"sampled", "split"}:
                self.recorded_at[name].append(now)
            if "degraded" in reasons:
                self.degraded_seconds.append(now - start_time)
        return ids

    def _send_rewards(self, connection, name, rewards):
        """Send `rewards` to `name`, and return those that must be retried."""
        retries, results = [], _post_requests(connection, f"{name}/reward", rewards)
        with self._lock:
            for reward, result in zip(rewards, results, strict=True):
                outcome = result["error"]["status"] if "error" in result else result["status"]
                if "occurred_at" in reward and outcome not in (503, "no response"):
                    outcome = "rejected" if outcome == "expired" else f"wrongly {outcome}"
                self.outcomes["reward", outcome] += 1
                if outcome in ("recorded", "duplicate"):
                    key = reward["decision_id"], reward.get("event_id")
                    self.rewards[name][key] += outcome == "recorded"
                elif outcome in (503, "no response"):
                    retries.append(reward)
        return retries

    def run_audit(self, log_dir=None):
        """Return the audit of the log in `log_dir`, by default the server's, after the load."""
        server, counts = self.servers[0], Counter()
        wait_until(
            lambda: server.get_samples("pullarm_log_backlog_events") == [0] * len(KINDS), 120
        )
        for name in KINDS:
            log = read_log(f"{log_dir or server.log_dir}/{name}").collect()
            decided, rewarded = (log.filter(event=event) for event in ("decision", "reward"))
            decisions = Counter(decided.select("decision_id", "arm").iter_rows())
            rewards = Counter(rewarded.select("decision_id", "event_id").iter_rows())
            counts["decisions_not_in_log"] += len(self.decisions[name].items() - decisions.keys())
            counts["rewards_not_in_log"] += len(self.rewards[name].keys() - rewards.keys())
            for counter in (decisions, rewards, self.rewards[name]):
                counts["counted_twice"] += sum(count > 1 for count in counter.values())
            logged, counted = _sum_log(decided, rewarded), _read_totals(server, name)
            counts["log_differs_from_counts_by"] += sum(
                abs(logged[key] - counted[key]) for key in logged | counted
            )
            for (_, arm), decision in zip(
                self.units[name].items(), self._read_assignments(name), strict=True
            ):
                counts["units_forgotten"] += decision["reason"] != "sticky"
                counts["arms_changed"] += decision["arm"] != arm
        counts["arms_changed"] += self.outcomes["choose", "another arm"]
        for (route, outcome), count in self.outcomes.items():
            failed = route == "choose" and outcome in range(500, 600)
            expected = outcome in _EXPECTED or (route, outcome) == ("reward", 503)
            counts["choose_5xx" if failed else "unexpected_responses"] += 0 if expected else count
        return Audit(**{field.name: counts[field.name] for field in fields(Audit)})

    def _read_assignments(self, name):
        """Return each unit's current decision of `name`. Degraded requests are retried."""
        decisions = dict.fromkeys(self.units[name], {"reason": "degraded"})  # noqa: RUF024

        def retry_degraded():
            degraded_units = [
                unit for unit, decision in decisions.items() if decision["reason"] == "degraded"
            ]
            results = self.servers[0].post_batch(
                f"{name}/choose", [{"unit_id": unit} for unit in degraded_units]
            )
            decisions.update(zip(degraded_units, results, strict=True))
            return not degraded_units

        wait_until(retry_degraded, 120)
        return decisions.values()


_EXPECTED = {"sampled", "split", "sticky", "degraded", "another arm", "no response"}
_EXPECTED |= {"recorded", "duplicate", "rejected"}


def _generate_id(rng):
    return rng.randbytes(8).hex()


def _post_requests(connection, path, requests):
    """Return a result for each of `requests` to `path`. Only several use the batch route."""
    is_single = len(requests) == 1
    body = json.dumps(requests[0] if is_single else {"requests": requests}).encode()
    route = f"{EXPERIMENTS}/{path}{'' if is_single else '-batch'}"
    try:
        connection.request("POST", route, body, {"content-type": "application/json"})
        response = connection.getresponse()
        status, text = response.status, response.read()
    except OSError, http.client.HTTPException:
        connection.close()
        status = "no response"
        time.sleep(0.05)
    if status != 200:
        return [{"error": {"status": status}}] * len(requests)
    return [json.loads(text)] if is_single else json.loads(text)["results"]


def _sum_log(decided, rewarded):
    totals = Counter((arm, "trials") for arm in decided["arm"])
    for arm, metric, value in rewarded.select("arm", "metric", "value").iter_rows():
        totals[arm, metric] += int(value)
    return totals


def _read_totals(server, name):
    totals = Counter()
    if name == "confirm":
        export = server.http.get(f"{EXPERIMENTS}/{name}/export").raise_for_status()
        units = pl.read_csv(BytesIO(export.content), infer_schema_length=None)
        totals.update(
            {(arm, "trials"): n for arm, n in server.get(f"{name}/report")["units"].items()}
        )
        for arm, clicks, revenue in units.select("arm", "click", "revenue").iter_rows():
            totals.update({(arm, "click"): clicks, (arm, "revenue"): int(revenue)})
    else:
        for arm in server.get(name)["arms"]:
            totals[arm["name"], "trials"] = arm["trials"]
            totals[arm["name"], "click"] = arm["successes"]
            totals[arm["name"], "revenue"] = int(arm["metrics"]["revenue"]["total"])
    return totals
