"""A real Prometheus, on the files of deploy/, scrapes two replicas of one Redis."""

import itertools
import json
import math
import re
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from tests.support.redis_server import RedisServer, find_free_port
from tests.support.server import Server, wait_until

pytestmark = pytest.mark.skipif(
    not shutil.which("prometheus"), reason="prometheus is not installed"
)

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/pullarm.json").read_text())
QUERIES = [
    pytest.param(target["expr"], id=f"{panel['title']} {target['refId']}")
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
]
VARIABLES = {"$experiment": "home", "$__rate_interval": "5m", "$__range": "1h"}
GUARDED = [{"name": "click"}, {"name": "ms", "kind": "mean", "role": "guardrail", "goal": "lower"}]
GUARDED[1]["margin"] = 5
UNITS = 200  # in each visit


class Stack:
    def __init__(self, replicas, http):
        self.replicas, self.http, self.visits = replicas, http, 0
        self._ids = itertools.count()

    def run_query(self, expression):
        response = self.http.get("/api/v1/query", params={"query": expression}).json()
        assert response["status"] == "success", response
        return [float(each["value"][1]) for each in response["data"]["result"]]

    def is_scraped(self):
        with suppress(httpx.TransportError):
            return self.http.get("/-/ready").is_success and self.run_query("sum(up)") == [2]

    def send_traffic(self):
        """Send the same traffic through each replica. Arm b is far slower than a."""
        self.visits += 1
        for replica in self.replicas:
            units = list(itertools.islice(self._ids, UNITS))
            decisions = replica.post_batch("home/choose", [{"unit_id": unit} for unit in units])
            rewards = [{"unit_id": unit, "metric": "click"} for unit in units[::5]]
            for unit, decision in zip(units, decisions, strict=True):
                ms = unit % 10 + (100 if decision["arm"] == "b" else 20)
                rewards.append({"unit_id": unit, "metric": "ms", "value": ms, "event_id": "e"})
            replica.post_batch("home/reward", rewards)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stack")
    with ExitStack() as running:
        redis = running.enter_context(RedisServer(directory / "redis"))
        flags = ("--redis-url", redis.url, "--deadline-ms", 20_000)
        keys = {"PULLARM_ADMIN_KEY": "admin-secret", "PULLARM_READ_KEY": "read-secret"}
        replicas = [
            running.enter_context(Server(directory / "data", *flags, env=keys)) for _ in "ab"
        ]
        for replica in replicas:
            replica.http.headers["authorization"] = "Bearer admin-secret"
        replicas[0].create("home", metrics=GUARDED, on_harm="alert")

        config = shutil.copytree(DEPLOY / "prometheus", directory / "prometheus")
        for path in (config / "prometheus.yml", config / "rules/recording.yml"):
            path.write_text(re.sub(r"interval: \w+", "interval: 1s", path.read_text()))
        targets = [replica.url.removeprefix("http://") for replica in replicas]
        (config / "targets.yml").write_text(json.dumps([{"targets": targets}]))
        (config / "read_key").write_text("read-secret")
        address = f"127.0.0.1:{find_free_port()}"
        command = ["prometheus", f"--config.file={config}/prometheus.yml", "--log.level=error"]
        command += [f"--storage.tsdb.path={directory}/tsdb", f"--web.listen-address={address}"]
        prometheus = running.enter_context(subprocess.Popen(command))
        running.callback(prometheus.terminate)
        http = httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False)
        stack = Stack(replicas, running.enter_context(http))

        stack.send_traffic()
        wait_until(stack.is_scraped, 60)
        stack.send_traffic()
        replicas[1].post("home/freeze", mde=0.01, winner="b", baseline=0.2)
        stack.send_traffic()
        yield stack


@pytest.mark.parametrize("expression", QUERIES)
def test_every_dashboard_query_returns_data(stack, expression):
    for variable, value in VARIABLES.items():
        expression = expression.replace(variable, value)
    assert wait_until(lambda: any(map(math.isfinite, stack.run_query(expression))))


def test_the_dashboard_and_the_rules_name_only_series_that_exist(stack):
    """A query that ends in `or vector(0)` would return data even if it were misspelt."""
    files = [*DEPLOY.glob("prometheus/rules/*"), DEPLOY / "grafana/dashboards/pullarm.json"]
    named = set(re.findall(r"[\w:]*pullarm_[\w:]+", "".join(path.read_text() for path in files)))
    stack.replicas[0].create("over", plan={"mde": 0.1, "baseline": 0.2})
    stack.replicas[0].post("over/conclude", arm="a")
    # These exist only during a fault. tests/bandit/store/test_loss.py reads the second.
    expected = named - {"experiment:pullarm_degraded:ratio_rate5m", "pullarm_experiment_lost"}
    with suppress(AssertionError):  # the next assertion names the missing series
        wait_until(lambda: all(map(stack.run_query, expected)))
    assert [name for name in expected if not stack.run_query(name)] == []


def test_counters_add_up_over_replicas_and_gauges_agree(stack):
    assert wait_until(
        lambda: stack.run_query("sum(pullarm_decisions_total)") == [2 * UNITS * stack.visits]
    )
    assert wait_until(
        lambda: stack.run_query("sum by (instance) (pullarm_arm_trials)") == [800, 800]
    )


def test_real_harm_raises_its_alert_and_no_other(stack):
    harmed = 'ALERTS{alertname="PullarmGuardrailHarmed",experiment="home",arm="b",metric="ms"}'
    assert wait_until(lambda: stack.run_query(harmed))
    assert stack.run_query('ALERTS{alertname!~"Pullarm(GuardrailHarmed|Slow)"}') == []
    groups = stack.http.get("/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}
