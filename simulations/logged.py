"""Reads decisions for replay from the server's event log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

import orjson
import polars as pl
from pydantic import ValidationError

from bandit.errors import InvalidInput
from bandit.experiment import Experiment, Metric
from bandit.log import DEFINITION, find_experiment_log, read_definition, read_log
from bandit.metric import OPTIMIZABLE_KINDS
from bandit.segment import OTHER
from bandit.tables.formats import translate_read_errors
from bandit.validation import format_choices
from simulations.decisions import MISSING_LABEL, POSITION, Attribute, Decisions
from simulations.logged_tables import build_attribute, build_decisions

_SCOPE_COLUMNS = ["experiment", "incarnation", "round", "phase"]
_REQUEST_COLUMNS = ["incarnation", "round", "unit_id", "request_id"]  # that a retraction names
_UNUSED_COLUMNS = ["covariates", "context", "occurred_at", "status"]


@dataclass(frozen=True)
class LogSelection:
    """A part of the server's log. None selects the only, the latest or the default choice."""

    experiment: str | None = None
    round: int | None = None
    phase: str | None = None
    metric: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def read_server_log(
    directory: str | Path, selection: LogSelection | None = None, segments: Sequence[str] = ()
) -> Decisions:
    """Return the decisions of `selection` in the log at `directory`, with their counted rewards.

    `segments` names the declared segments to read. Retracted decisions are omitted.
    """
    selection = selection or LogSelection()
    # One experiment's directory avoids reading the events of all the others.
    with translate_read_errors(f"the log in {directory}"):
        directory = find_experiment_log(directory, selection.experiment)
        events = read_log(directory).drop(_UNUSED_COLUMNS).collect()
    end = events.select(pl.col("time").max()).item()
    # A slate's items are consecutive events, so this number identifies their request.
    events = events.with_columns(request=pl.col("sequence") - pl.col(POSITION).fill_null(0))
    retracted = _find_retracted_requests(events)
    events, notes = _select_phase(events, selection)
    experiment = _read_experiment(directory, events[0, "incarnation"])
    metric = _select_metric(experiment, selection.metric)

    decisions, rewards = events.filter(event="decision"), _sum_rewards(events, metric)
    if orphan_count := rewards.join(decisions, "decision_id", "anti").height:
        if orphan_count == rewards.height:
            raise InvalidInput(f"no {metric.name} reward in the log belongs to a logged decision")
        notes.append(f"Some {metric.name} rewards belong to no logged decision and are left out.")
    decisions = decisions.join(retracted, retracted.columns, "anti", maintain_order="left")
    if selection.since:
        decisions = decisions.filter(pl.col("time") >= selection.since)
    if selection.until:
        decisions = decisions.filter(pl.col("time") < selection.until)
    if decisions.is_empty():
        raise InvalidInput("the log holds no decision between those times that was not retracted")
    rows = decisions.join(rewards, "decision_id", "left", maintain_order="left").with_columns(
        pl.col("reward").fill_null(0),
        unit=pl.coalesce(
            "c" + pl.col("cluster_id"), "u" + pl.col("unit_id"), pl.col("request").cast(pl.String)
        ),
    )

    window = timedelta(seconds=experiment.get_window_seconds(metric))
    if open_count := (rows["time"] > end - window).sum():
        notes.append(
            f"{open_count:,} of {rows.height:,} decisions could still earn {metric.name} when the "
            "log ends. Values count the rewards logged so far."
        )
    attributes = {
        name: _read_segment(rows["segments"], experiment, name)
        for name in segments
        if name != POSITION or name in experiment.segments
    }
    return replace(build_decisions(rows, attributes, notes), goal=metric.goal)


def _find_retracted_requests(events: pl.DataFrame) -> pl.DataFrame:
    """Return the latest request before each retraction that has its unit and request id."""
    retractions = events.filter(event="retraction").select(*_REQUEST_COLUMNS, retraction="sequence")
    return (
        events.filter(event="decision")
        .join(retractions, _REQUEST_COLUMNS, nulls_equal=True)
        .filter(pl.col("sequence") < pl.col("retraction"))
        .group_by("incarnation", "retraction")
        .agg(pl.max("request"))
        .drop("retraction")
    )


def _sum_rewards(events: pl.DataFrame, metric: Metric) -> pl.DataFrame:
    """Return each decision's reward, up to the cap. An event delivered twice counts once."""
    rewards = events.filter(event="reward", metric=metric.name)
    if metric.kind == "binary":
        return rewards.group_by("decision_id").agg(reward=pl.col("value").max())
    distinct = rewards.unique(["decision_id", "event_id"], keep="first", maintain_order=True)
    total = pl.col("value").sum()
    capped = total if metric.cap is None else total.clip(upper_bound=metric.cap)
    return distinct.group_by("decision_id").agg(reward=capped)


def _read_segment(texts: pl.Series, experiment: Experiment, name: str) -> Attribute:
    """Label the segment `name` in the JSON objects `texts` as the server does."""
    if name not in experiment.segments:
        choices = format_choices(experiment.segments)
        raise InvalidInput(f"{name!r} is not a declared segment ({choices})")
    distinct = build_attribute(texts.fill_null("{}"))
    values = (orjson.loads(text).get(name) for text in distinct.labels)
    indices = pl.Series([experiment.get_segment_index(name, value) for value in values])
    labels = [MISSING_LABEL, OTHER, *experiment.segment_labels[name]]
    return Attribute(labels, indices.to_numpy()[distinct.indices])


def _select_phase(events: pl.DataFrame, selection: LogSelection) -> tuple[pl.DataFrame, list[str]]:
    scopes = events.filter(event="decision").select(_SCOPE_COLUMNS).unique(maintain_order=True)
    if scopes.is_empty():
        raise InvalidInput("the log holds no decisions")
    notes = []
    for key in _SCOPE_COLUMNS:
        known = scopes[key].unique(maintain_order=True).to_list()
        selected = getattr(selection, key, None)
        if selected is None and key == "experiment" and len(known) > 1:
            raise InvalidInput(f"name one of the log's experiments ({format_choices(known)})")
        if selected is None:
            selected = (
                min(known, key=lambda phase: phase == "holdout") if key == "phase" else known[-1]
            )
            if len(known) > 1:
                notes.append(f"The log holds {len(known)} {key}s. This is {key} {selected}.")
        if selected not in known:
            choices = format_choices(map(str, known))
            raise InvalidInput(f"the log has no {key} {selected!r} ({choices})")
        is_selected = pl.col(key) == selected
        scopes, events = scopes.filter(is_selected), events.filter(is_selected)
    return events, notes


def _read_experiment(directory: str, incarnation: str) -> Experiment:
    try:
        return Experiment.model_validate_json(read_definition(directory, incarnation))
    except ValidationError as error:
        cause = InvalidInput.from_validation(error)
        raise InvalidInput(f"{DEFINITION} of {incarnation} in {directory}: {cause}") from None


def _select_metric(experiment: Experiment, name: str | None) -> Metric:
    name = name or experiment.optimize or experiment.primary.name
    usable = {
        metric.name: metric for metric in experiment.metrics if metric.kind in OPTIMIZABLE_KINDS
    }
    if name not in usable:
        raise InvalidInput(
            f"the log has no binary or sum metric named {name!r} ({format_choices(usable)})"
        )
    return usable[name]
