"""The OpenFeature Remote Evaluation Protocol. An experiment is a flag, and an arm its value."""

from hashlib import sha256
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from bandit.engine import Engine
from bandit.errors import InvalidInput, NotFound, PullarmError
from bandit.experiment import Experiment
from bandit.messages import Decision, Id, Reason
from bandit.validation import format_choices
from service.http.errors import build_problem

router = APIRouter(prefix="/ofrep/v1/evaluate/flags", include_in_schema=False)

# DISABLED is left out, because a provider may take it to mean the default in the caller's code.
_REASONS: dict[Reason, str] = {
    "sampled": "SPLIT",
    "sticky": "SPLIT",
    "split": "SPLIT",
    "closed": "SPLIT",
    "concluded": "STATIC",
    "paused": "STATIC",
    "holdout": "SPLIT",
    "forced": "TARGETING_MATCH",
    "excluded": "TARGETING_MATCH",
    "ineligible": "TARGETING_MATCH",
    "degraded": "UNKNOWN",
}
_ERROR_CODES = {"invalid_json": "PARSE_ERROR", "no_targeting_key": "TARGETING_KEY_MISSING"}
_OPTIONS = ("request_id", "eligible", "cluster_id", "context")
_BODY_BYTES = 2**20  # it is parsed on the event loop; the longest names of all arms fit
_ID: TypeAdapter[str] = TypeAdapter(Id)


@router.post("/{key:path}", name="ofrep")
async def evaluate_flag(request: Request) -> Response:
    """Choose an arm. Like `choose`, this enrols the unit."""
    engine: Engine = request.app.state.engine
    key = request.path_params["key"]
    try:
        context = _parse_context(await request.body())
        fields = _build_choose_request(await engine.definition(key), context)
        decision = await engine.choose(key, **fields)
        if decision["arm"] is None:
            raise InvalidInput("pullarm.eligible: it names no active arm")
    except PullarmError as error:
        return _build_error_response(error, key=key)
    return _build_response(_build_evaluation(key, decision))


@router.post("", name="ofrep-bulk")
async def evaluate_flags(request: Request) -> Response:
    """Return the decisions for a unit that need no draw.

    A provider fetches every flag before it knows which it will show, so this enrols nobody.
    """
    engine: Engine = request.app.state.engine
    try:
        context = _parse_context(await request.body())
        segments = {
            name: _format_label(value)
            for name, value in context.items()
            if isinstance(value, str | int | float)
        }
        decisions = await engine.peek(_get_targeting_key(context), segments)
    except PullarmError as error:
        return _build_error_response(error)
    response = _build_response(
        {"flags": [_build_evaluation(key, each) for key, each in decisions.items()]}
    )
    response.headers["etag"] = etag = f'"{sha256(response.body).hexdigest()[:32]}"'
    if etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers={"etag": etag})
    return response


def _parse_context(body: bytes) -> dict[str, Any]:
    if len(body) > _BODY_BYTES:
        raise InvalidInput(f"the body may hold at most {_BODY_BYTES:,} bytes, got {len(body):,}")
    try:
        document = from_json(body or b"{}")
    except ValueError as error:
        raise InvalidInput(f"the body is not JSON: {error}", code="invalid_json") from None
    if not isinstance(document, dict):
        raise InvalidInput('the body should be {"context": {...}}', code="invalid_json")
    return _get_object(document, "context")


def _get_object(parent: dict[str, Any], field: str) -> dict[str, Any]:
    value = parent.get(field)
    if not isinstance(value, dict | None):
        raise InvalidInput(f"{field}: Input should be an object")
    return value or {}


def _get_targeting_key(context: dict[str, Any]) -> str:
    if (unit_id := context.get("targetingKey")) in (None, ""):
        raise InvalidInput("targetingKey: give the unit's id", code="no_targeting_key")
    try:
        return _ID.validate_python(unit_id)
    except ValidationError as error:
        raise InvalidInput(f"targetingKey: {InvalidInput.from_validation(error)}") from None


def _build_choose_request(experiment: Experiment, context: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `context` that `experiment` declares. Others serve other flags."""
    fields = dict(_get_object(context, "pullarm"))
    for field in fields.keys() - _OPTIONS:
        raise InvalidInput(f"pullarm: {field!r:.80} is not an option ({format_choices(_OPTIONS)})")
    if segments := {
        name: _format_label(context[name]) for name in experiment.segments if name in context
    }:
        fields["segments"] = segments
    declared = (metric.covariate for metric in experiment.metrics if metric.covariate)
    if covariates := {name: context[name] for name in declared if name in context}:
        fields["covariates"] = covariates
    if not experiment.anonymous:
        fields["unit_id"] = _get_targeting_key(context)
    return fields


def _format_label(attribute: object) -> object:
    """Return a boolean `attribute` as text, and any other unchanged."""
    return str(attribute).lower() if isinstance(attribute, bool) else attribute


def _build_evaluation(key: str, decision: Decision) -> dict[str, Any]:
    """Return `decision` as the flag `key`. Metadata holds only strings, numbers and booleans."""
    metadata: dict[str, Any] = {**decision}
    arm = metadata.pop("arm")
    for field in ("payload", "slate"):
        if metadata.get(field) is not None:
            metadata[field] = orjson.dumps(metadata[field]).decode()
    return {
        "key": key,
        "value": arm,
        "variant": arm,
        "reason": _REASONS[decision["reason"]],
        "metadata": {name: value for name, value in metadata.items() if value is not None},
    }


def _build_error_response(error: PullarmError, **key: str) -> Response:
    if isinstance(error, InvalidInput):
        status, code = 400, _ERROR_CODES.get(error.code, "INVALID_CONTEXT")
    elif isinstance(error, NotFound):
        status, code = 404, "FLAG_NOT_FOUND"
    else:
        status, code = 500, "GENERAL"
    return _build_response(
        {**key, "errorCode": code, "errorDetails": build_problem(error)["detail"]}, status
    )


def _build_response(document: dict[str, Any], status: int = 200) -> Response:
    return Response(orjson.dumps(document), status, media_type="application/json")
