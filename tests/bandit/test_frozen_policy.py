import numpy as np

from bandit.frozen_policy import FrozenPolicy

# After the intercept, the rows are the second segment's: missing, (other) and one declared value.
POLICY = FrozenPolicy(
    arms=[0, 2, 3, 5],
    slate_size=1,
    segment_sizes=[4, 3],
    terms=[[], [1]],
    scores=[[3, 2, 1, 0], [0, 0, 0, 0], [0, 0, 0, 9], [0, 5, 0, 0]],
)
CELLS = [(3, 0), (0, 1), (1, 2), (2, 3)]


def test_a_value_declared_after_the_freeze_is_still_served_as_other():
    expected = [[0], [5], [2], [5]]
    assert [POLICY.get_best_arms(cell) for cell in CELLS] == expected
    assert POLICY.rank_cells(np.array(CELLS)).tolist() == expected


def test_reindexing_to_the_shown_arms_keeps_every_choice():
    assert POLICY.list_shown_arms() == [0, 2, 5]
    reindexed = POLICY.reindex_arms({5: 0, 0: 1, 2: 2})
    assert [reindexed.get_best_arms(cell) for cell in CELLS] == [[1], [0], [2], [0]]
