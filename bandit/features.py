"""Maps a cell to the features of the log-linear model."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

# In a row of counts, the index of a segment that has been summed out. It selects no feature.
ANY_SEGMENT_INDEX = 1_023

type Cell = tuple[int, ...]  # an index for each personalised segment
type Term = tuple[int, ...]  # the segments that an effect depends on; () is the intercept


@dataclass(frozen=True)
class FeatureLayout:
    """One indicator feature for each combination of values in each of `terms`.

    An index outside `segment_sizes` selects the null feature, whose number is `feature_count`.
    """

    segment_sizes: tuple[int, ...]
    terms: tuple[Term, ...]

    @cached_property
    def term_sizes(self) -> list[int]:
        return [math.prod(self.segment_sizes[segment] for segment in term) for term in self.terms]

    @cached_property
    def term_slices(self) -> list[slice]:
        stops = accumulate(self.term_sizes)
        return [slice(stop - size, stop) for stop, size in zip(stops, self.term_sizes, strict=True)]

    @cached_property
    def feature_count(self) -> int:
        return sum(self.term_sizes)

    def append_term(self, term: Term) -> FeatureLayout:
        """Return this layout with the features of `term` added at the end."""
        return FeatureLayout(self.segment_sizes, (*self.terms, term))

    def encode_cells(self, cells: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the feature of each term for each row of `cells`, shaped (cells, terms)."""
        features = np.empty((len(cells), len(self.terms)), np.int64)
        is_known = cells < np.array(self.segment_sizes, np.int64)
        for column, (term, span) in enumerate(zip(self.terms, self.term_slices, strict=True)):
            offset = np.zeros(len(cells), np.int64)
            for segment in term:
                offset = offset * self.segment_sizes[segment] + cells[:, segment]
            is_active = is_known[:, term].all(1)
            features[:, column] = np.where(is_active, span.start + offset, self.feature_count)
        return features

    def encode_cell(self, cell: Cell) -> list[int]:
        """Return the non-null features of `cell`, without numpy's overhead per call."""
        features, sizes = [], self.segment_sizes
        for term, span in zip(self.terms, self.term_slices, strict=True):
            offset = 0
            for segment in term:
                if cell[segment] >= sizes[segment]:
                    break
                offset = offset * sizes[segment] + cell[segment]
            else:
                features.append(span.start + offset)
        return features


def build_additive_layout(segment_sizes: tuple[int, ...]) -> FeatureLayout:
    """Return a layout with an intercept and one term for each of `segment_sizes`."""
    return FeatureLayout(segment_sizes, ((), *((index,) for index in range(len(segment_sizes)))))
