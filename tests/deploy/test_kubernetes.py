"""What can be checked without a cluster."""

import subprocess
from pathlib import Path

import pytest
import yaml
from kubernetes_validate import validate
from kubernetes_validate.utils import latest_version

from tests.support.server import Server

DIRECTORY = Path(__file__).parents[2] / "deploy/kubernetes"


@pytest.fixture(scope="module")
def resources():
    output = subprocess.check_output(["kubectl", "kustomize", DIRECTORY])
    return {
        "Headless" if resource.get("spec", {}).get("clusterIP") else resource["kind"]: resource
        for resource in yaml.safe_load_all(output)
    }


def test_every_resource_matches_the_api_schema(resources):
    assert len(resources) == 5
    for resource in resources.values():
        validate(resource, latest_version(), strict=True)


def test_selectors_and_references_resolve(resources):
    template = resources["Deployment"]["spec"]["template"]
    (container,) = template["spec"]["containers"]
    labels = template["metadata"]["labels"]
    for kind in ("Service", "Headless"):
        assert resources[kind]["spec"]["selector"] == labels
    headless_name = resources["Headless"]["metadata"]["name"]
    assert f"[{headless_name}." in (DIRECTORY / "prometheus.yml").read_text()
    assert resources["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert resources["Service"]["spec"]["ports"][0]["targetPort"] == container["ports"][0]["name"]
    config_name = container["envFrom"][0]["configMapRef"]["name"]
    assert config_name == resources["ConfigMap"]["metadata"]["name"]
    user = template["spec"]["securityContext"]["runAsUser"]
    assert f"USER {user}\n" in (DIRECTORY.parents[1] / "Dockerfile").read_text()


def test_probes_pass_without_a_key_or_redis(resources, redis_server, tmp_path):
    (container,) = resources["Deployment"]["spec"]["template"]["spec"]["containers"]
    env = {"PULLARM_REDIS_URL": redis_server.url, "PULLARM_ADMIN_KEY": "admin-key"}
    with Server(tmp_path / "data", env=env) as server:
        redis_server.kill()
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert server.http.get(container[probe]["httpGet"]["path"]).status_code == 200


def test_promtool_accepts_the_scrape_job():
    command = ["promtool", "check", "config", "--syntax-only", DIRECTORY / "prometheus.yml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
