"""Pydantic instances as inputs, and what a replay knows them by."""

import dataclasses
import enum
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, HttpUrl, StrictInt, field_serializer, model_validator
from pydantic.alias_generators import to_camel

from atfgraph import AtfgraphError
from atfgraph.replay.content import content_of
from atfgraph.testing import ScriptedModel


class Cabin(enum.Enum):
    ECONOMY = "economy"
    FIRST = "first"


class Strict(BaseModel, strict=True):
    day: date
    cabins: set[Cabin]
    seats: tuple[int, int]


class Camel(BaseModel, alias_generator=to_camel):
    flight_number: str


@pytest.mark.parametrize(
    "instance",
    [Strict(day=date(2030, 1, 2), cabins=set(Cabin), seats=(1, 2)), Camel(flightNumber="QF1")],
    ids=["strict", "aliased"],
)
async def test_an_answer_reaches_a_parameter_of_its_type_whole(app, serve, client, instance):
    kind, taken = type(instance), []
    app.model = ScriptedModel(instance)

    @app.skill
    async def take(value: kind):
        taken.append(value)

    @app.traversal
    async def ask():
        await app.traverse("take", value=await app.ai("Which?", schema=kind))

    await serve(app)
    await client.traverse(f"{app.name}.ask")

    assert taken == [instance]


async def test_a_strict_parameter_stays_strict_and_changes_no_other(app):
    @app.skill
    async def save(count: StrictInt, reference: Decimal | str):
        return isinstance(reference, str)

    assert await app.call_local("save", count=1, reference="007")
    with pytest.raises(AtfgraphError, match="count: Input should be a valid integer"):
        await app.call_local("save", count="1", reference="007")


@pytest.mark.parametrize("extra", ["ignore", "allow"])
@pytest.mark.parametrize(
    ("aliases", "read", "written"),
    [({"serialization_alias": "flightNo"}, "flight", "flightNo"), ({"validation_alias": "no"}, "no", "flight")],
)
async def test_an_instance_that_would_lose_a_field_is_refused(app, extra, aliases, read, written):
    class Leg(BaseModel, extra=extra):
        flight: str = Field("lost", **aliases)

    @app.skill
    async def take(legs: list[Leg], **rest):
        return legs[0].flight

    assert await app.call_local("take", legs=[{read: "QF1", "unknown": 1}], **{written: 1}) == "QF1"
    with pytest.raises(AtfgraphError, match=f"legs.0.{written} would be lost"):
        await app.call_local("take", legs=[Leg(**{read: "QF1"})])


async def test_a_class_that_also_reads_what_it_writes_is_taken_though_it_changes_its_input(app):
    class Leg(BaseModel, validate_by_name=True):
        flight: str = Field("lost", validation_alias="no")
        gate: str = Field("lost", validation_alias=AliasChoices("door", "Gate"), serialization_alias="Gate")

        @model_validator(mode="before")
        def unwrap(cls, given):
            return given.pop("wrapped")

    @app.skill
    async def take(leg: Leg):
        return leg

    written = {"flight": "QF1", "Gate": "4"}
    assert await app.call_local("take", leg={"wrapped": written}) == written


@dataclasses.dataclass
class Plain:
    held: Any


class Pair(NamedTuple):
    held: Any


class Loose(BaseModel):
    held: Any
    link: HttpUrl = HttpUrl("https://example.com")
    file: Path = Path("a")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda held: {1: [held]},
        Plain,
        Pair,
        lambda held: Loose(held=held),
        lambda held: Loose(held=Plain(Loose(held=held))),
    ],
    ids=["dict", "dataclass", "named tuple", "model", "nested"],
)
def test_a_set_is_known_by_its_members_and_not_their_order(wrap):
    one, other = (set(members) for members in ([0, 8], [8, 0]))  # They share a slot, which the first keeps.

    assert list(one) != list(other)
    assert content_of(wrap(one)) == content_of(wrap(other)) != content_of(wrap({0, Cabin.FIRST}))
    assert content_of(wrap([0, 8])) != content_of(wrap([8, 0]))


def test_values_that_only_their_own_serialiser_can_write_are_told_apart():
    class Point:
        def __init__(self, x):
            self.x = x

    class Place(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        at: Point

        @field_serializer("at", when_used="json")
        def write(self, point):
            return point.x

    assert len({content_of(Place(at=Point(x))) for x in (1, 2, 2**70, 2**70 + 1)}) == 4
