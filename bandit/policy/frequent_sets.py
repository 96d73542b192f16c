"""Recognises the eligible sets that recur often enough to have a level of their own."""

import zlib
from collections import Counter, deque

import numpy as np

# A set is frequent if this many of the last `_RECENT_LIST_COUNT` lists name it. So at most 8 sets
# become frequent at once.
_MIN_SET_FREQUENCY = 8
_RECENT_LIST_COUNT = 64
_RECOUNT_GROWTH = 4  # the lists are counted again after 8, 32, 128, ... infrequent ones


class FrequentSets:
    """`ids` maps each frequent subset of `active_arms` to its id, and the full set to 0.

    The recent lists carry over from `previous`.
    """

    def __init__(self, active_arms: list[int], previous: FrequentSets | None) -> None:
        self._recent_lists: deque[list[int]] = (
            previous._recent_lists if previous else deque(maxlen=_RECENT_LIST_COUNT)
        )
        self._all_active = frozenset(active_arms)
        self.ids = {self._all_active: 0}
        self._miss_count, self._recount_at = 0, _MIN_SET_FREQUENCY
        self._add_frequent_sets()

    def record_list(self, eligible: list[int]) -> int | None:
        """Count a request for `eligible`, and return its set's id, or None if it is infrequent."""
        self._recent_lists.append(eligible)
        set_id = self.ids.get(frozenset(eligible)) if len(eligible) >= self._min_size else None
        if set_id is None:
            # A batch of requests is drawn from one model, so a new set cannot wait for a refit.
            self._miss_count += 1
            if self._miss_count == self._recount_at:
                self._recount_at *= _RECOUNT_GROWTH
                self._add_frequent_sets()
        return set_id

    def _add_frequent_sets(self) -> None:
        # The event loop appends while a refit runs this in a thread, and `copy` is atomic.
        frequencies = Counter(map(frozenset, self._recent_lists.copy()))
        # Every worker derives the same id from a set.
        self.ids |= {
            arms: zlib.crc32(np.array(sorted(arms), "<i8").tobytes()) or 1
            for arms, frequency in frequencies.items()
            if frequency >= _MIN_SET_FREQUENCY and arms and arms < self._all_active
        }
        self.has_infrequent_sets = not frequencies.keys() <= self.ids.keys()
        self._min_size = min(map(len, self.ids))
