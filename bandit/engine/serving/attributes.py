"""Checks a request's segments and covariates, and converts them to indices."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import orjson

from bandit.errors import InvalidInput
from bandit.experiment import Experiment
from bandit.features import Cell
from bandit.store.explore_statistics import pack_stratum
from bandit.validation import format_choices

_MAX_CACHED_SEGMENTS = 50_000  # combinations of values; numeric values are unbounded


class SegmentValues(NamedTuple):
    indices: tuple[int, ...]  # for each declared segment
    cell: Cell
    stratum: bytes  # of that cell, at position 0 and without an eligible set
    json: str | None  # as the request gave them, for the event log


class AttributeResolver:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._segments: dict[tuple[Any, ...], SegmentValues] = {}
        self.no_segments = self._index_segments({})._replace(json=None)
        self._metric_numbers: dict[str, list[int]] = {}
        for number, metric in enumerate(experiment.metrics, 1):
            if metric.covariate:
                self._metric_numbers.setdefault(metric.covariate, []).append(number)

    def resolve_segments(self, given: Mapping[str, Any]) -> SegmentValues:
        """Return the indices of the values in `given`. Its names must be declared."""
        key = (*given, *given.values())
        if (values := self._segments.get(key)) is None:
            if len(self._segments) >= _MAX_CACHED_SEGMENTS:
                self._segments.clear()
            values = self._segments[key] = self._index_segments(given)
        return values

    def resolve_covariates(self, given: Mapping[str, float | None]) -> dict[int, float]:
        """Return the values in `given` by the number of each metric that uses them."""
        _require_declared("covariates", given, self._metric_numbers)
        return {
            number: value
            for name, value in given.items()
            if value is not None
            for number in self._metric_numbers[name]
        }

    def _index_segments(self, given: Mapping[str, Any]) -> SegmentValues:
        experiment = self._experiment
        _require_declared("segments", given, experiment.segments)
        indices = {
            name: experiment.get_segment_index(name, given.get(name))
            for name in experiment.segments
        }
        cell = tuple(indices[name] for name in experiment.personalize_by or ())
        return SegmentValues(
            tuple(indices.values()), cell, pack_stratum(0, 0, cell), orjson.dumps(given).decode()
        )


def _require_declared(field: str, names: Iterable[str], declared: Mapping[str, Any]) -> None:
    for name in names:
        if name not in declared:
            message = f"{field}: {name!r:.100} is not declared ({format_choices(declared)})"
            raise InvalidInput(message, field=field)
