import numpy as np
import orjson
import pytest
from pydantic import TypeAdapter

from bandit.analysis import (
    Aggregates,
    CellMoments,
    Cells,
    Outlier,
    Progress,
    Report,
    Rules,
    build_report,
    compute_exposure_ends,
)
from bandit.experiment import DAY, Metric
from bandit.stats.quantiles import Histogram, get_buckets

REPORT = TypeAdapter(Report)


class Trial:
    """Units held in memory, reduced to cells in the plainest way."""

    def __init__(self, n, *, weights=None, periods=1, seed=0):
        self.rng = np.random.default_rng(seed)
        self.weights = weights or {"control": 1, "new": 1}
        shares = np.array(list(self.weights.values()), dtype=float)
        self.n = n
        self.arm = self.rng.choice(len(shares), n, p=shares / shares.sum())
        self.period = np.arange(n) * periods // max(n, 1)
        self.cluster = None
        self.kept = np.ones(n, bool)
        self.segments, self.metrics, self.columns = {}, [], {}
        self.histograms = {}

    @property
    def treated(self):
        return self.arm > 0

    def add_segment(self, name, *values):
        self.segments[name] = self.rng.choice(values, self.n)
        return self.segments[name]

    def draw_binary(self, rate):
        return (self.rng.random(self.n) < rate).astype(float)

    def add_metric(self, name, kind, value, *, events=None, covariate=None, **settings):
        """`value` and `events` have one entry for each unit, or a row of four quarters."""
        settings.setdefault("role", "secondary" if self.metrics else "primary")
        self.metrics.append(Metric(name=name, kind=kind, **settings))
        columns = self.columns[name] = {}
        for column, given in (("value", value), ("events", events)):
            if given is not None:
                quarters = np.asarray(given, dtype=float).reshape(self.n, np.ndim(given) ** 2)
                for q in range(quarters.shape[1]):
                    columns[f"{column}:{q}" if q else column] = quarters[:, q:].sum(axis=1)
        if covariate is not None:
            columns["covariate"] = np.nan_to_num(covariate)
            columns["has_covariate"] = np.isfinite(covariate).astype(float)
        return self

    def add_weeks(self, weeks, kind="binary", events=None):
        """Add a primary that is followed for four `weeks`, given as [unit, week]."""
        self.add_metric(
            "conversion", kind, weeks[:, 0], events=None if events is None else events[:, 0]
        )
        columns = self.columns["follow-up"] = {}
        for name, values in (("value", weeks), ("events", events)):
            for week in range(0 if values is None else 4):
                columns[f"{name}:{week}" if week else name] = values[:, week].astype(float)
        if events is None:
            columns["repeat"] = columns["value"] * columns["value:1"]
        return self

    def add_events(self, name, unit, values, **settings):
        """Add a mean guardrail from the `values` of events, each by its `unit`."""
        rows = unit, self.arm[unit], self.period[unit], get_buckets(values), 1
        self.histograms[name] = Histogram.from_units(*rows)
        totals, events = (np.bincount(unit, each, self.n) for each in (values, None))
        settings |= {"role": "guardrail", "goal": "lower"}
        return self.add_metric(name, "mean", totals, events=events, **settings)

    def find_outliers(self, name):
        values = self.columns[name]["value"]
        rows = np.argsort(-np.abs(values))[:5].tolist()
        return [Outlier(self.arm[row], self.period[row], f"row {row}", values[row]) for row in rows]

    def build_aggregates(self):
        parts = [(name, str(v)) for name, all_ in self.segments.items() for v in np.unique(all_)]
        masks = [self.kept, *(self.kept & (self.segments[name] == v) for name, v in parts)]
        rows = np.concatenate([np.flatnonzero(mask) for mask in masks])
        part = np.repeat(np.arange(len(masks)), [mask.sum() for mask in masks])
        cluster = np.full(self.n, -1) if self.cluster is None else self.cluster
        keys = np.stack([self.arm[rows], self.period[rows], part, cluster[rows] + 1])
        flat = np.ravel_multi_index(keys, keys.max(axis=1, initial=0) + 1)
        _, first, cell, units = np.unique_all(flat)
        metrics = {}
        for name, columns in self.columns.items():
            values = np.stack([column[rows] for column in columns.values()])
            mean = np.array([np.bincount(cell, each) / units for each in values])
            centred = values - mean[:, cell]
            scatter = np.array([[np.bincount(cell, a * b) for b in centred] for a in centred])
            metrics[name] = CellMoments(tuple(columns), mean.T, scatter.T.astype(float))
        arm, period, part, cluster = keys[:, first]
        cells = Cells(arm, period, part, units, None if self.cluster is None else cluster - 1)
        return Aggregates(
            tuple(self.weights),
            tuple(parts),
            cells,
            metrics,
            metrics.get("coverage"),
            follow_up=metrics.get("follow-up"),
            histograms=self.histograms,
            outliers={m.name: self.find_outliers(m.name) for m in self.metrics if m.kind == "sum"},
        )

    def build_rules(self, **rules):
        return Rules("control", tuple(self.metrics), self.weights, **rules)

    def build_report(self, progress=None, *, test="auto", **rules):
        def get_samples(metric, arm):
            return self.columns[metric]["value"][self.arm == list(self.weights).index(arm)]

        report = build_report(
            self.build_aggregates(),
            self.build_rules(**rules),
            progress,
            test=test,
            samples=get_samples,
        )
        assert REPORT.validate_json(orjson.dumps(report)) == report
        return report

    def build_progress(self, matured=None, *, closed=False, **fields):
        """Return daily periods, of which `matured` have matured. None also closes enrolment."""
        periods = int(self.period.max(initial=-1)) + 1
        return Progress(
            elapsed_seconds=periods * DAY,
            period_ends=tuple(DAY * (period + 1) for period in range(periods)),
            matured_periods=periods if matured is None else matured,
            enrolment_closed=closed or matured is None,
            maturity_seconds=7 * DAY,
            matures_in_seconds=3 * DAY,
            exposure_ends=compute_exposure_ends(7 * DAY, 28 * DAY),
            **fields,
        )


@pytest.fixture
def trial():
    return Trial
