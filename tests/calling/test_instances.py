"""A Pydantic instance reaches a parameter of its own type whole."""

import enum
from datetime import date

import pytest
from pydantic import AliasChoices, BaseModel, Field, RootModel, computed_field, field_serializer
from pydantic.alias_generators import to_camel

from atfgraph.testing import ScriptedModel
from atfgraph.wire import instances


class Cabin(enum.Enum):
    ECONOMY = "economy"
    FIRST = "first"


class Aliased(BaseModel):
    shown: str = Field("lost", serialization_alias="shownAs")
    read: str = Field("lost", validation_alias="readAs")
    chosen: str = Field("lost", validation_alias=AliasChoices("one", "other"))


class Strict(BaseModel, strict=True):
    day: date
    cabins: set[Cabin]
    seats: tuple[int, int]


class Computed(BaseModel, extra="forbid"):
    nights: int

    @computed_field
    def days(self) -> int:
        return self.nights + 1


class Camel(BaseModel, alias_generator=to_camel):
    flight_number: str


class ByName(BaseModel, alias_generator=to_camel, validate_by_alias=False, validate_by_name=True):
    flight_number: str = "lost"


ALIASED = Aliased(shown="a", readAs="b", other="c")


class Nested(BaseModel):
    legs: dict[int, list[Aliased | None]]


INSTANCES = [
    ALIASED,
    Strict(day=date(2030, 1, 2), cabins=set(Cabin), seats=(1, 2)),
    Computed(nights=2),
    Camel(flightNumber="QF1"),
    ByName(flight_number="QF1"),
    Nested(legs={1: [None, ALIASED]}),
    RootModel[list[Aliased]]([ALIASED]),
]


@pytest.mark.parametrize("instance", INSTANCES, ids=lambda each: type(each).__name__)
async def test_an_answer_reaches_a_child_and_a_run_whole(app, serve, client, instance):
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
    await client.traverse(f"{app.name}.take", {"value": instance})
    await app.call_local("take", value=instance)

    assert taken == [instance] * 3


async def test_a_result_is_as_its_class_shows_it(app):
    @app.skill
    async def give():
        return [ALIASED, Computed(nights=2)]

    assert await app.call_local("give") == [{"shownAs": "a", "read": "b", "chosen": "c"}, {"nights": 2, "days": 3}]


def test_a_serialisers_own_shape_stands():
    class Tags(BaseModel):
        joined: set[str]
        listed: set[str]

        @field_serializer("joined")
        def join(self, words):
            return ",".join(sorted(words))

    assert instances.dump(Tags(joined=set("ba"), listed=set("fedcba"))) == {"joined": "a,b", "listed": list("abcdef")}


def test_a_class_whose_aliases_agree_needs_no_second_pass():
    assert [instances._is_irregular(kind) for kind in (Camel, Computed, Aliased)] == [False, False, True]
