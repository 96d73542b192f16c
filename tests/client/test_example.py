import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.redis_server import find_free_port
from tests.support.server import build_environment, wait_until

EXAMPLE = Path(__file__).parents[2] / "client" / "examples" / "recommender.py"


def test_the_example_recommends_and_reports_clicks(server):
    def get_page(user):
        with suppress(httpx.ConnectError):
            response = http.get("/recommendations", params={"user": user}).json()
            return response if response["decision_id"] else None

    port = find_free_port()
    env = build_environment(PULLARM_URL=server.url, PORT=str(port), NO_PROXY="127.0.0.1")
    with (
        subprocess.Popen([sys.executable, EXAMPLE], env=env) as example,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
    ):
        try:
            pages = [wait_until(lambda user=user: get_page(user), 60) for user in range(60)]
            clicked = [pages[0]["decision_id"], None, "made-up"]
            responses = [http.post("/clicks", json={"decision_id": each}) for each in clicked]
        finally:
            example.terminate()
    assert {each["ranker"] for each in pages} == {"popular", "newest", "personal"}
    assert [each.json() for each in responses[:2]] == ["recorded", "ignored"]
    assert responses[2].status_code == 422
    arms = server.get("home-ranker")["arms"]
    assert (sum(a["trials"] for a in arms), sum(a["successes"] for a in arms)) == (60, 1)


def test_the_client_imports_nothing_of_the_servers():
    program = "import sys, pullarm_client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"bandit", "service", "pydantic", "numpy", "orjson"} & set(modules)
