"""The routes under /v1/experiments."""

from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, StrictBool

from bandit import limits
from bandit.analysis import Report
from bandit.engine import Engine, State
from bandit.engine.management.arms import ArmChanges
from bandit.engine.management.lifecycle import Changes, Conclusion, NextRound
from bandit.engine.management.state import ApplyResult
from bandit.engine.reporting.export import iter_csv_chunks, write_parquet
from bandit.engine.reporting.holdout import HoldoutReport
from bandit.engine.reporting.timeline import Timeline
from bandit.errors import InvalidInput
from bandit.experiment import ArmOrName, Experiment, Plan
from bandit.messages import (
    ChooseRequest,
    Decision,
    Phase,
    Problem,
    Receipt,
    RetractionReceipt,
    RetractionRequest,
    RewardRequest,
)
from bandit.validation import Model, format_choices

PARQUET = "application/vnd.apache.parquet"


async def _get_engine(request: Request) -> Engine:
    engine: Engine = request.app.state.engine
    return engine


async def _reject_unknown_query(request: Request) -> None:
    """Reject unknown query parameters, so that a misspelt `dry_run` cannot take the step."""
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    for name in request.query_params.keys() - known:
        raise InvalidInput(
            f"{name:.80}: no such parameter ({format_choices(known)})", field=name[:80]
        )


EngineDependency = Annotated[Engine, Depends(_get_engine)]
RoundNumber = Annotated[int | None, Query(alias="round", description="By default the latest.")]
IfMatch = Annotated[str | None, Header(description="The state's ETag. A stale one gives 412.")]
router = APIRouter(prefix="/v1/experiments", dependencies=[Depends(_reject_unknown_query)])
_EXPERIMENT_BODY = {"application/json": {"schema": {"$ref": "#/components/schemas/Experiment"}}}
_BEFORE_ALL_NAMES = "-"


def _set_etag(response: Response, state: State) -> State:
    response.headers["etag"] = state.etag
    return state


class Page(Model):
    experiments: list[State]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class ArmActivity(Model):
    active: StrictBool


class ItemError(Model):
    error: Problem


class ChooseBatch(Model):
    requests: list[ChooseRequest] = Field(max_length=limits.BATCH)


class RewardBatch(Model):
    requests: list[RewardRequest] = Field(max_length=limits.BATCH)


class RetractionBatch(Model):
    requests: list[RetractionRequest] = Field(max_length=limits.BATCH)


class RetractionReceipts(Model):
    results: list[RetractionReceipt | ItemError]


class Decisions(Model):
    results: list[Decision | ItemError]


class Receipts(Model):
    results: list[Receipt | ItemError]


@router.post(
    "", name="create", status_code=201, responses={200: {"model": State, "description": "A repeat"}}
)
async def create_experiment(
    engine: EngineDependency, experiment: Experiment, response: Response
) -> State:
    """Define an experiment. Repeating the same definition changes nothing."""
    state, created = await engine.create(experiment)
    response.status_code = 201 if created else 200
    return _set_etag(response, state)


@router.put(
    "/{name}",
    name="apply",
    responses={201: {"model": ApplyResult, "description": "Created"}},
    openapi_extra={"requestBody": {"content": _EXPERIMENT_BODY}},
)
async def apply_definition(
    engine: EngineDependency,
    name: str,
    definition: dict[str, Any],
    response: Response,
    dry_run: bool = False,
    if_match: IfMatch = None,
) -> ApplyResult:
    """Create the experiment, or change it to match in one atomic step."""
    if definition.setdefault("name", name) != name:
        message = f"name: the path has {name!r:.120}, but the body has {definition['name']!r:.120}"
        raise InvalidInput(message, field="name")
    result = await engine.apply(definition, dry_run=dry_run, if_match=if_match)
    if result.state:
        _set_etag(response, result.state)
        response.status_code = 201 if any(c.action == "create" for c in result.changes) else 200
    return result


@router.get("", name="list")
async def list_experiments(
    engine: EngineDependency,
    after: str = "",
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
    phase: Phase | None = None,
    search: Annotated[str, Query(description="Words that must all occur, in any case.")] = "",
) -> Page:
    """List experiments by name. One whose name equals `search` comes first."""
    states: list[State] = []
    async for state in engine.search(search, phase, after):
        if len(states) == limit:
            last = states[-1].name
            is_ranked_first = (
                limit == 1 and not after and last.casefold() == search.strip().casefold()
            )
            return Page.model_construct(
                experiments=states, next=_BEFORE_ALL_NAMES if is_ranked_first else last
            )
        states.append(state)
    return Page.model_construct(experiments=states, next=None)


@router.get("/{name}", name="show")
async def get_state(engine: EngineDependency, name: str, response: Response) -> State:
    """Return the experiment's state."""
    return _set_etag(response, await engine.show(name))


@router.get("/{name}/timeline", name="timeline")
async def get_timeline(engine: EngineDependency, name: str) -> Timeline:
    """Return the traffic, P(best) and regret over the explore phase."""
    return await engine.timeline(name)


@router.patch("/{name}", name="change")
async def change_fields(
    engine: EngineDependency,
    name: str,
    changes: Changes,
    response: Response,
    if_match: IfMatch = None,
) -> State:
    """Set the fields that the body contains."""
    return _set_etag(response, await engine.change(name, changes, if_match=if_match))


@router.delete("/{name}", status_code=204, name="delete")
async def delete_experiment(engine: EngineDependency, name: str, if_match: IfMatch = None) -> None:
    """Remove a concluded experiment from Redis. Its events and exports go to the log."""
    await engine.delete(name, if_match=if_match)


@router.get("/{name}/assignment", name="assignment")
async def get_assignment(engine: EngineDependency, name: str, unit_id: str) -> Decision:
    """Return the stored decision of `unit_id`. Nothing is recorded."""
    return await engine.assignment(name, unit_id)


@router.post("/{name}/arms")
async def add_arm(
    engine: EngineDependency,
    name: str,
    arm: Annotated[ArmOrName, Body()],
    response: Response,
    if_match: IfMatch = None,
) -> State:
    """Add an arm during explore."""
    return _set_etag(response, await engine.add_arm(name, arm, if_match=if_match))


@router.post("/{name}/change-arms")
async def change_arms(
    engine: EngineDependency,
    name: str,
    changes: ArmChanges,
    response: Response,
    if_match: IfMatch = None,
) -> State:
    """Add, retire and restore many arms in one atomic step."""
    return _set_etag(response, await engine.change_arms(name, changes, if_match=if_match))


@router.patch("/{name}/arms/{arm:path}")
async def set_active(
    engine: EngineDependency,
    name: str,
    arm: str,
    activity: ArmActivity,
    response: Response,
    if_match: IfMatch = None,
) -> State:
    """Retire an arm, or restore it."""
    return _set_etag(
        response, await engine.set_active(name, arm, activity.active, if_match=if_match)
    )


@router.post("/{name}/freeze", name="freeze")
async def freeze_round(
    engine: EngineDependency,
    name: str,
    plan: Plan,
    response: Response,
    dry_run: bool = False,
    if_match: IfMatch = None,
) -> State:
    """Stop exploring and start a fixed-split test of the winner against control."""
    return _set_etag(response, await engine.freeze(name, plan, dry_run=dry_run, if_match=if_match))


@router.get("/{name}/report", name="report")
async def get_report(
    engine: EngineDependency, name: str, round_number: RoundNumber = None
) -> Report:
    """Return the report of the test in `round`."""
    return await engine.report(name, round_number)


@router.get("/{name}/holdout", name="holdout")
async def get_holdout(engine: EngineDependency, name: str) -> HoldoutReport:
    """Compare the served units with the holdout over all rounds. It is always valid."""
    return await engine.holdout(name)


@router.get(
    "/{name}/export",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/csv": {}, PARQUET: {}}}},
    name="export",
)
async def export_units(
    engine: EngineDependency,
    name: str,
    file_format: Annotated[Literal["csv", "parquet"], Query(alias="format")] = "csv",
    round_number: RoundNumber = None,
) -> StreamingResponse:
    """Return one row for each unit of the test."""
    frames = await engine.export(name, round_number)

    async def stream_parquet() -> AsyncIterator[bytes]:
        with NamedTemporaryFile(prefix="pullarm-export-") as file:
            await write_parquet(frames, Path(file.name))
            while chunk := file.read(2**18):
                yield chunk

    content, media_type = (
        (iter_csv_chunks(frames), "text/csv")
        if file_format == "csv"
        else (stream_parquet(), PARQUET)
    )
    headers = {"content-disposition": f'attachment; filename="{name}.{file_format}"'}
    return StreamingResponse(content, media_type=media_type, headers=headers)


@router.post("/{name}/conclude", name="conclude")
async def conclude_round(
    engine: EngineDependency,
    name: str,
    conclusion: Conclusion,
    response: Response,
    if_match: IfMatch = None,
) -> State:
    """Give everyone one arm. Conclude again with another to roll back."""
    return _set_etag(
        response, await engine.conclude(name, conclusion.arm, conclusion.note, if_match=if_match)
    )


@router.post("/{name}/next-round", name="next_round")
async def start_next_round(
    engine: EngineDependency,
    name: str,
    challengers: NextRound,
    response: Response,
    if_match: IfMatch = None,
) -> State:
    """Explore again, with the concluded arm as control."""
    return _set_etag(response, await engine.next_round(name, challengers.arms, if_match=if_match))


@router.post("/{name}/pause", name="pause")
async def pause_round(
    engine: EngineDependency, name: str, response: Response, if_match: IfMatch = None
) -> State:
    """Give everyone control, unrecorded, and stop the plan's clock."""
    return _set_etag(response, await engine.pause(name, if_match=if_match))


@router.post("/{name}/resume", name="resume")
async def resume_round(
    engine: EngineDependency, name: str, response: Response, if_match: IfMatch = None
) -> State:
    """End a pause."""
    return _set_etag(response, await engine.resume(name, if_match=if_match))


def _describe_hot_route(route: str, description: str, body_model: Any, response_model: Any) -> None:
    """Add `route` to the OpenAPI document. The dispatcher answers it before FastAPI can."""

    async def reject_call(name: str, request: Annotated[body_model, Body()]) -> None:
        raise AssertionError(f"{route} did not go through the dispatcher")

    router.post(
        f"/{{name}}/{route}", name=route, description=description, response_model=response_model
    )(reject_call)


_describe_hot_route("choose", "Get an arm for a unit.", ChooseRequest, Decision)
_describe_hot_route("reward", "Record the outcome of a decision.", RewardRequest, Receipt)
_describe_hot_route(
    "choose-batch", "Get many arms. An invalid item fails alone.", ChooseBatch, Decisions
)
_describe_hot_route(
    "reward-batch", "Record many rewards. An invalid item fails alone.", RewardBatch, Receipts
)
_describe_hot_route(
    "retract-batch",
    "Remove the trials of decisions that were not shown.",
    RetractionBatch,
    RetractionReceipts,
)
