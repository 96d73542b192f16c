import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from service.telemetry.gauges import HELP

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "deploy/prometheus"
CASES = sorted(PROMETHEUS.glob("tests/*.yml"))
RULES = [
    rule
    for path in sorted(PROMETHEUS.glob("rules/*.yml"))
    for group in yaml.safe_load(path.read_text())["groups"]
    for rule in group["rules"]
]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
@pytest.mark.parametrize("cases", CASES, ids=lambda path: path.stem)
def test_promtool_passes(cases):
    result = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_is_shown_both_firing_and_quiet():
    shown = {
        (check["alertname"], bool(check["exp_alerts"]))
        for path in CASES
        for case in yaml.safe_load(path.read_text())["tests"]
        for check in case["alert_rule_test"]
    }
    assert shown == {(alert, firing) for alert in ALERTS for firing in (True, False)}


def test_each_alert_points_at_its_own_runbook_entry():
    entries = re.findall(r"^## (Pullarm\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert sorted(entries) == sorted(ALERTS)
    for alert, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{alert.lower()}"


def test_the_manual_names_every_gauge_and_rule():
    manual = (ROOT / "docs/monitoring.md").read_text()
    names = [f"pullarm_{gauge}" for gauge in HELP] + [r.get("record") or r["alert"] for r in RULES]
    assert [name for name in names if f"`{name}`" not in manual] == []
