"""Schemathesis makes requests from the OpenAPI document, valid and not, and checks each answer.

For a longer run, set FUZZ_EXAMPLES, FUZZ_SEED and FUZZ_PHASES=coverage,fuzzing,stateful.
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.server import Server, build_environment

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "15")  # for each route
SEED = os.environ.get("FUZZ_SEED", "1")
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)
# A random name would only ever get a 404, so most requests draw on what exists.
CONFIG = """
[dictionaries]
names = { values = ["exploring", "anonymous", "testing", "over"] }
arms = { values = ["a", "b"] }
units = { values = ["u1", "u2"] }
rounds = { values = [1] }

[parameters]
"path.name" = { dictionary = "names", probability = 0.9 }
"path.arm" = { dictionary = "arms", probability = 0.9 }
"query.unit_id" = { dictionary = "units", probability = 0.5 }
"query.round" = { dictionary = "rounds", probability = 0.9 }
"body.unit_id" = { dictionary = "units", probability = 0.5 }
"body.arm" = { dictionary = "arms", probability = 0.5 }
"""


def test_no_5xx_and_no_answer_outside_the_document(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    plan = {"mde": 0.1, "baseline": 0.2}
    with Server(tmp_path / "data", "--deadline-ms", 20_000) as server:
        server.create("anonymous", anonymous=True)
        for name, fields in (
            ("exploring", {}),
            ("testing", {"plan": plan}),
            ("over", {"plan": plan}),
        ):
            server.create(name, segments={"device": ["phone"]}, **fields)
            server.post_batch(f"{name}/choose", [{"unit_id": f"u{n}"} for n in range(50)])
            server.post_batch(f"{name}/reward", [{"unit_id": f"u{n}"} for n in range(10)])
        server.post("over/conclude", arm="b")
        command = [Path(sys.executable).with_name("schemathesis"), "run"]
        command += [f"{server.url}/openapi.json", "--checks", CHECKS, "--seed", SEED]
        command += ["--max-examples", EXAMPLES, "--request-timeout", "60", "--max-redirects", "0"]
        command += ["--phases", os.environ.get("FUZZ_PHASES", "fuzzing"), "--no-color"]
        command += ["--suppress-health-check", "all", "--continue-on-failure"]
        env = build_environment(NO_PROXY="127.0.0.1")
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        print(result.stdout, result.stderr)
        assert result.returncode == 0
        assert sum(server.get_samples("pullarm_request_duration_seconds_count", route="freeze")) > 0
