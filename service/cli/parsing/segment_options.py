"""The options of `pullarm simulate` that describe segments and slates."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bandit.errors import InvalidInput
from service.cli.parsing.documents import read_document
from service.cli.parsing.named_numbers import (
    parse_named_numbers,
    parse_named_texts,
    parse_numbers,
    split_items,
)
from service.cli.parsing.policy_names import PolicyName

if TYPE_CHECKING:
    from simulations import Effect, SegmentPolicy, SegmentWorld, World

SEGMENT_OPTIONS = ("segment", "effect", "position_bias", "cascade", "segments_file")
DEFAULT_RUNS = 10  # each run draws for every request, so it is slower than in a plain world
_PANEL = "Segments and slates"

Segments = Annotated[
    list[str] | None,
    Option(
        metavar="NAME:VALUE=SHARE",
        help="A segment: device:mobile=60%,desktop=40%. Repeats.",
        rich_help_panel=_PANEL,
    ),
]
Effects = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=VALUE:ARM=FACTOR",
        help="Multiply arms' rates for some users: device=mobile:new=1.3. Repeats.",
        rich_help_panel=_PANEL,
    ),
]
PositionBias = Annotated[
    list[str] | None,
    Option(
        metavar="FACTORS",
        help="Serve a slate, with this factor on the rate at each position: 1,0.6,0.35.",
        rich_help_panel=_PANEL,
    ),
]
Cascade = Annotated[
    bool, Option("--cascade", help="Users stop at their first success.", rich_help_panel=_PANEL)
]
SegmentsFile = Annotated[
    Path | None,
    Option(
        help="JSON, TOML or YAML with segments, effects, position_bias and cascade.",
        rich_help_panel=_PANEL,
    ),
]


def build_segment_world(
    world: World,
    segments: list[str] | None,
    effects: list[str] | None,
    position_bias: list[str] | None,
    cascade: bool,
    path: Path | None,
) -> SegmentWorld | None:
    """Extend `world` with the file at `path` and the other options; None if none is given.

    `segments` and `effects` add to the file's. `position_bias` and `cascade` replace its values.
    """
    from simulations import SegmentWorld

    if not (segments or effects or position_bias or cascade or path):
        return None
    base = _read_segments_file(world, path) if path else SegmentWorld(world)
    shares = dict(base.segments)
    for text in segments or []:
        name, values = _split_at_colon(text, "--segment", "NAME:VALUE=SHARE,VALUE=SHARE")
        if name in shares:
            raise InvalidInput(f"--segment: {name!r} appears twice")
        shares[name] = parse_named_numbers(split_items([values]), "--segment")
    bias = parse_numbers(split_items(position_bias or []), "--position-bias")
    all_effects = [*base.effects, *map(_parse_effect, effects or [])]
    return SegmentWorld(
        world, shares, all_effects, bias or base.position_bias, cascade or base.cascade
    )


def build_segment_policies(
    names: Iterable[str], world: SegmentWorld, uniform_share: float
) -> dict[str, SegmentPolicy]:
    """Return the policies `names`. If `world` has segments, `thompson` brings `pooled` with it."""
    from simulations.segment_policies import SegmentThompson, TopTextbook, UniformSlates

    policies: dict[str, SegmentPolicy] = {}
    for name in names:
        match name:
            case PolicyName.THOMPSON:
                policies[name] = SegmentThompson(uniform_share)
                if world.segments:
                    policies["pooled"] = SegmentThompson(uniform_share, personalize=False)
            case PolicyName.TEXTBOOK:
                policies[name] = TopTextbook(uniform_share)
            case PolicyName.UNIFORM:
                policies[name] = UniformSlates()
            case _:
                raise InvalidInput(f"--policy {name} does not go with segments or a slate")
    return policies


def _read_segments_file(world: World, path: Path) -> SegmentWorld:
    from bandit.validation import Label, Model, Number, parse
    from simulations import Effect, SegmentWorld

    class EffectDocument(Model, coerce_numbers_to_str=True):
        where: dict[Label, Label]
        factors: dict[Label, Number]

    class SegmentsDocument(Model, coerce_numbers_to_str=True):
        segments: dict[Label, dict[Label, Number]] = {}
        effects: list[EffectDocument] = []
        position_bias: list[Number] = [1.0]
        cascade: bool = False

    document = parse(SegmentsDocument, read_document(path))
    effects = [Effect(each.where, each.factors) for each in document.effects]
    return SegmentWorld(world, document.segments, effects, document.position_bias, document.cascade)


def _parse_effect(text: str) -> Effect:
    from simulations import Effect

    conditions, factors = _split_at_colon(text, "--effect", "NAME=VALUE:ARM=FACTOR")
    where = parse_named_texts(split_items([conditions]), "--effect", "NAME=VALUE")
    return Effect(
        {name: value.strip() for name, value in where.items()},
        parse_named_numbers(split_items([factors]), "--effect"),
    )


def _split_at_colon(text: str, option: str, form: str) -> tuple[str, str]:
    head, _, tail = (part.strip() for part in text.partition(":"))
    if not (head and tail):
        raise InvalidInput(f"{option}: write {text!r} as {form}")
    return head, tail
