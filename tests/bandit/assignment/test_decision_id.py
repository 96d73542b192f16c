import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bandit.assignment.decision_id import (
    CONFIRM,
    GENERATION,
    DecisionIds,
    ParsedDecisionId,
    build_locator,
    format_code,
    generate_slots,
)

IDS = DecisionIds("ab" * 16, 3)
SLOT = next(generate_slots())


@pytest.mark.parametrize(
    "locator",
    [b"", SLOT, build_locator(SLOT, 7, 4095, 2**47, 12) + b":x"],
    ids=["empty", "slot", "full"],
)
@pytest.mark.parametrize("code", [0, CONFIRM + 3_999, 12 * GENERATION + 5])
def test_an_id_locates_its_trial_in_any_later_round(locator, code):
    digest = IDS.compute_digest("u")
    issued = IDS.build_prefix(digest + locator) + format_code(code)
    assert DecisionIds("ab" * 16, 4).parse_id(issued) == ParsedDecisionId(3, digest, locator, code)


def test_an_id_has_one_spelling_and_one_issuer():
    issued = IDS.build_prefix(IDS.compute_digest("u")) + format_code(1)
    assert DecisionIds("cd" * 16, 3).parse_id(issued) is None
    spellings = [issued.upper(), f" {issued}", f"{issued}\n", f"{issued}-0", f"{issued}-01"]
    for spelling in [*spellings, issued[:-4] + "+001", issued[:-4] + "-001"]:
        assert IDS.parse_id(spelling) is None


@settings(derandomize=True, deadline=None, database=None)
@given(st.text() | st.text("0123456789abcdef-"))
def test_other_text_is_no_id(text):
    assert IDS.parse_id(text) is None
