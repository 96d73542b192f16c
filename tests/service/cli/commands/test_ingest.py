import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pytest

from bandit.tables import read_table
from service.cli.parsing.reward_table import RewardTable

METRICS = [{"name": "bought", "role": "primary"}, {"name": "spend", "kind": "sum"}]


@pytest.fixture
def shop(server, request):
    """A test in which u0 to u19 are enrolled."""
    name = "ingest-" + "".join(filter(str.isalnum, request.node.name))[-40:].lower()
    server.create(name, metrics=METRICS)
    server.post(f"{name}/freeze", mde=0.1, baseline=0.3, winner="b")
    server.post_batch(f"{name}/choose", [{"unit_id": f"u{index}"} for index in range(20)])
    return name


def get_spend(server, name):
    export = server.http.get(f"/v1/experiments/{name}/export", params={"format": "csv"})
    return dict(pl.read_csv(export.content).filter(pl.col("spend") != 0)["unit_id", "spend"].rows())


def write_file(tmp_path, text, name="rewards.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def test_equal_rows_each_count_once_in_any_run_order_or_format(pullarm, server, shop, tmp_path):
    rows = pl.DataFrame(
        {"unit_id": ["u1", "u2", "u1"], "metric": "spend", "value": [5.0, 2.5, 5.0]}
    )
    rows.write_csv(tmp_path / "r.csv")
    rows.reverse().write_parquet(tmp_path / "r.parquet")
    assert pullarm.run_json("ingest", shop, tmp_path / "r.csv") == {"recorded": 3}
    assert pullarm.run_json("ingest", shop, tmp_path / "r.csv") == {"duplicate": 3}
    assert "duplicate" in pullarm("ingest", shop, tmp_path / "r.parquet")
    assert get_spend(server, shop) == {"u1": 10, "u2": 2.5}
    assert pullarm.run_json("ingest", shop, tmp_path / "r.csv", "--load-id", "2") == {"recorded": 3}


def test_failed_rows_are_named_and_a_corrected_file_adds_only_them(server, shop, tmp_path):
    text = "unit_id,metric,value\nu1,spend,$5\nu2,spend,lots\nu3,spent,1\nu4,spent,1\nu5,bought,\n"
    result = server.run_command("ingest", shop, write_file(tmp_path, text), "--json")
    assert (result.returncode, json.loads(result.stdout)) == (1, {"recorded": 2, "failed": 3})
    first, second = result.stderr.splitlines()
    assert first.startswith("row 3: column 'value' has 'lots'")
    assert second.startswith("row 4 to row 5: metric: 'spent'")
    path = write_file(tmp_path, text.replace("lots", "$7").replace("spent", "spend"))
    assert json.loads(server.run_command("ingest", shop, path, "--json").stdout) == {
        "duplicate": 2,
        "recorded": 3,
    }
    assert get_spend(server, shop) == {"u1": 5, "u2": 7, "u3": 1, "u4": 1}


def test_dates_without_a_time_of_day_are_rejected(pullarm, server, shop, tmp_path):
    path = write_file(tmp_path, f"unit_id,occurred_at\nu1,{datetime.now(UTC):%F}\nu2,\n")
    command = ["ingest", shop, path, "--metric", "bought"]
    assert "dates with no time of day" in pullarm.expect_error(*command)
    assert pullarm.run_json(*command, "--column", "occurred_at=") == {"recorded": 2}


def test_a_warehouse_table_is_mapped_by_options(pullarm, server, shop, tmp_path):
    now = datetime.now(UTC) + timedelta(seconds=2)
    text = (
        f"Order;User;Amount;Placed at\n7;u1;1.234,5;{now:%F %T} UTC\n7;u1;1.234,5;{now:%F %T} UTC\n"
    )
    columns = ("event_id=order", "unit_id=user", "value=amount")
    command = ["ingest", shop, write_file(tmp_path, text), "--metric", "spend"]
    command += [f"--column={column}" for column in columns]
    assert "--column occurred_at=Placed at" in pullarm.expect_error(*command)
    counts = pullarm.run_json(*command, "--column", "occurred_at=placed at")
    assert counts == {"recorded": 1, "duplicate": 1}
    assert get_spend(server, shop) == {"u1": 1234.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,value\nu1,1\n", "needs a decision_id or a unit_id column"),
        ("unit_id,converted\nu1,1\nu2,0\n", "--column value=converted"),
        ("unit_id,value\n" + "u1,1\n" * 70_000 + "u2,1,5\n", "row 70002 has more cells"),
    ],
    ids=["no target", "unread outcome", "malformed"],
)
def test_an_invalid_table_sends_nothing(pullarm, server, shop, tmp_path, text, message):
    assert message in pullarm.expect_error(
        "ingest", shop, write_file(tmp_path, text), "--metric", "spend"
    )
    assert get_spend(server, shop) == {}


def test_a_row_of_totals_is_not_sent(tmp_path):
    path = write_file(tmp_path, "unit_id,value\nu1,1\nTotal,1\n")
    (frame,) = RewardTable(read_table(path), {}, None, "").iter_requests()
    assert frame["error"].to_list() == [None, "it looks like a row of totals"]


def test_derived_event_ids_are_distinct_across_batches(tmp_path):
    path = write_file(tmp_path, "unit_id,value\n" + "u1,1\nu2,1\nu1,2\n" * 8_000)
    frames = RewardTable(read_table(path), {}, None, "").iter_requests()
    event_ids = [json.loads(text)["event_id"] for frame in frames for text in frame["request"]]
    assert len(set(event_ids)) == 24_000
    # The derivation must not change between releases, or a repeated load would count twice.
    assert (event_ids[0], event_ids[-3]) == ("6fad0ff18a146e8ecd86-1", "6fad0ff18a146e8ecd86-8000")


@pytest.fixture
def flaky_server():
    """Replies 503, then with a retryable error for the second request, and then records all."""
    batches = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            batches.append([request["unit_id"] for request in body["requests"]])
            problem = {"code": "unavailable", "detail": "Redis is down", "retryable": True}
            results = [{"status": "recorded"}] * len(batches[-1])
            if len(batches) == 2:
                results[1] = {"error": problem}
            self.send_response(503 if len(batches) == 1 else 200)
            self.end_headers()
            self.wfile.write(
                json.dumps(problem if len(batches) == 1 else {"results": results}).encode()
            )

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", batches
        server.shutdown()


def test_only_unavailable_requests_are_retried(pullarm, flaky_server, tmp_path):
    url, batches = flaky_server
    path = write_file(tmp_path, "unit_id\na\nb\nc\n")
    assert pullarm.run_json("ingest", "shop", path, "--url", url) == {"recorded": 3}
    assert batches == [["a", "b", "c"], ["a", "b", "c"], ["b"]]


def test_retries_stop_at_their_limit(pullarm, flaky_server, tmp_path):
    path = write_file(tmp_path, "unit_id\na\nb\n")
    error = pullarm.expect_error(
        "ingest", "shop", path, "--url", flaky_server[0], "--retry-seconds", 0
    )
    assert "stopped after 0 of 2 rows" in error
    assert "Redis is down" in error
