import io
import sys
from pathlib import Path

import pytest

from bandit.errors import InvalidInput
from bandit.experiment import Experiment
from bandit.validation import parse
from service.cli.parsing.documents import read_document

TEXTS = {
    "json": '{"name": "x",\n"arms": ["no", "café"], "uniform_share": 1e-3}\n',
    "toml": 'name = "x"\narms = ["no", "café"]\nuniform_share = 1e-3\n',
    "yaml": "name: x\narms: [no, café]\nuniform_share: 1e-3\n",
}
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)


@pytest.fixture
def read(tmp_path):
    def read_content(content, suffix="yaml"):
        path = tmp_path / f"experiment.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_document(path)

    return read_content


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_gives_one_definition(read, suffix, encoding, newline):
    content = TEXTS[suffix].replace("\n", newline).encode(encoding)
    expected = {"name": "x", "arms": ["no", "café"], "uniform_share": 0.001}
    assert read(content, f"{suffix.upper()}.txt") == expected


def test_a_dash_reads_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXTS["json"].encode())))
    assert read_document(Path("-"))["uniform_share"] == 0.001


def test_yaml_keeps_every_name_as_written(read):
    document = read("""
        name: 2027-01-04
        surface: 007
        hypothesis: 12:30
        decision: yes
        arms: [no, on, 'null', 1.1, {name: 1.10, prior: {alpha: 2, beta: 1e2}}]
        control: 1.10
        sticky: off
        optimize: 1e3
        metrics: [{name: 1e3, covariate: 010}]
        segments: {sticky: [NO, 01, true]}
        overrides: {0042: no, payload: 1.10}
        plan: {mde: 5e-3, winner: no, weights: {no: 9, 1.10: 1, name: 2}}
    """)
    experiment = parse(Experiment, document)
    assert list(experiment.arm_index) == ["no", "on", "null", "1.1", "1.10"]
    assert (experiment.name, experiment.surface) == ("2027-01-04", "007")
    assert (experiment.hypothesis, experiment.decision) == ("12:30", "yes")
    assert (experiment.control, experiment.sticky) == ("1.10", False)
    assert (experiment.arms[4].prior.beta, experiment.metrics[0].covariate) == (100, "010")
    assert experiment.segments == {"sticky": ["NO", "01", "true"]}
    assert experiment.overrides == {"0042": "no", "payload": "1.10"}
    assert document["plan"] == {
        "mde": 0.005,
        "winner": "no",
        "weights": {"no": 9, "1.10": 1, "name": 2},
    }


def test_a_payload_has_the_types_of_json(read):
    document = read("payload: {name: 5, lr: 1e-3, k: 1_000, on: true, x: ~, day: 2027-01-04}")
    expected = {"name": 5, "lr": 0.001, "k": 1000, "on": True, "x": None, "day": "2027-01-04"}
    assert document["payload"] == expected


def test_anchors_and_merges_work(read):
    document = read("arms: [{name: a, payload: &p {k: 1, m: x}}, {payload: {<<: *p, k: 2}}]")
    assert document["arms"][1]["payload"] == {"k": 2, "m": "x"}


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        ("yaml", "name: a\nname: b", "line 2: the key 'name' appears twice"),
        ("json", '{"p": {"k": 1, "k": 2}}', "the key 'k' appears twice"),
        ("toml", "k = 1\nk = 2\n", "line 2"),
        ("yaml", "payload: {enabled: no}", "no is ambiguous"),
        ("yaml", "arms: [a, null]", "quote it"),
        ("yaml", "window_seconds: 010", "010 is ambiguous"),
        pytest.param("yaml", ALIAS_BOMB, "aliases", id="alias bomb"),
        pytest.param("yaml", f"a: &a {'x' * 10**5}\nb: [{'*a,' * 999}]", "aliases", id="wide"),
        ("yaml", "a: &a [*a]", "nested too deeply"),
        pytest.param("yaml", "[" * 10**6, "nest", id="deep yaml"),
        pytest.param("json", "[" * 10**6, "nested too deeply", id="deep json"),
        pytest.param("json", " " * 2**23 + "{}", "larger than 8 MiB", id="large"),
        ("yaml", "name: !!python/name:os.getcwd", "tags"),
        ("yaml", "name: a\n---\nname: b", "single document"),
        ("yaml", "arms:\n\t- a", "tabs"),
        ("yaml", "name:\N{NO-BREAK SPACE}a\narms: []", "line 1 has a no-break space"),
        ("json", '```json\n{"name": "a"}\n```', "Markdown fence"),
        ("json", '{"name": "a",}', "comma"),
        ("yaml", "name: café".encode("cp1252"), "save it as UTF-8"),
        ("yaml", "- a\n- b", "named fields"),
        ("toml", "\n", "empty"),
    ],
)
def test_a_faulty_file_names_its_cause(read, suffix, content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(content, suffix)
