"""Pydantic instances as inputs, and what a replay knows them by."""

import dataclasses
import enum
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from pydantic import BaseModel, ConfigDict, HttpUrl, StrictInt, field_serializer
from pydantic.alias_generators import to_camel

from atfgraph import AtfgraphError
from atfgraph.testing import ScriptedModel
from atfgraph.wire.likeness import likeness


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
    assert likeness(wrap(one)) == likeness(wrap(other)) != likeness(wrap({0, Cabin.FIRST}))
    assert likeness(wrap([0, 8])) != likeness(wrap([8, 0]))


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

    assert [likeness(Place(at=Point(x))) for x in (1, 2**70)] == [b'{"at":1}', b'{"at":%d}' % 2**70]
