import pytest

from tests.docs.simulated_output import find_mismatches

SHOWN = [
    "1,000 runs of 100,000 steps",
    "",
    "thompson    118.1   99.8%",
    "uniform     500.0   32.6%",
]


@pytest.mark.parametrize(
    "row, is_match",
    [
        ("thompson    122.9   99.5%", True),
        ("thompson    160.0   99.8%", False),
        ("thompson    118.1   96.0%", False),
        ("textbook    118.1   99.8%", False),
    ],
)
def test_figures_must_agree_within_their_sampling_error(row, is_match):
    printed = [SHOWN[0], row, SHOWN[3]]
    assert find_mismatches(SHOWN, printed) == ([] if is_match else [SHOWN[2]])


def test_text_must_agree_exactly():
    assert find_mismatches(SHOWN, ["1,000 runs of 100,001 steps", *SHOWN[1:]]) == SHOWN[:1]
