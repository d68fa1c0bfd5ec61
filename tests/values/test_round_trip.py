"""Any value that its hint accepts arrives equal, or is refused by name."""

import dataclasses
import enum
import json
import subprocess
import sys
from collections import deque
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar
from uuid import UUID, uuid4

import msgspec
import numpy
import pandas
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, Secret, SecretBytes, SecretStr

from atfgraph import InvalidPayload, Sensitive, hints
from atfgraph.hints import typed_dicts
from atfgraph.hints.signature import Signature
from atfgraph.replay.content import content_of
from atfgraph.wire import payload
from atfgraph.wire.marks import MASK

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    BLUE = 2


TEXT = st.text(max_size=8) | st.sampled_from(['{"$atfgraph.secret":"x"}', ',"$atfgraph.unset":[]', "\\", "YQ=="])
HASHABLE = [
    (int, st.integers()),
    (bool, st.booleans()),
    (float, st.floats()),
    (str, TEXT),
    (bytes, st.binary(max_size=8)),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    (Fraction, st.fractions()),
    (UUID, st.uuids()),
    (date, st.dates()),
    (time, st.times()),
    (datetime, st.datetimes(timezones=st.sampled_from([None, UTC]))),
    (timedelta, st.timedeltas(timedelta(days=-9999), timedelta(days=9999))),
    (Path, st.sampled_from(["a/b.txt", "/", "é ü"]).map(Path)),
    (IPv4Address, st.ip_addresses(v=4)),
    (Colour, st.sampled_from(Colour)),
    (SecretStr, TEXT.map(SecretStr)),
    (SecretBytes, st.binary(max_size=8).map(SecretBytes)),
    (Secret[date], st.dates().map(Secret[date])),
    (Secret[int], st.integers().map(Secret[int])),
    (Annotated[str, Sensitive], TEXT),
    (Annotated[bytes, Sensitive], st.binary(max_size=8)),
]


def as_model(hint, values):
    typed_dicts.adapt(hint, {})  # Or Pydantic would not define the class.
    model = pydantic.create_model("Model", given=(hint, Field(alias="Given")), left=(hint | None, None), n=(int, 3))
    fields = st.fixed_dictionaries({"Given": values}, optional={"left": st.none() | values, "n": st.just(3)})
    return model, fields.map(lambda given: model(**given))


def as_dataclass(hint, values):
    kind = dataclasses.make_dataclass("Record", [("type", hint)])
    return kind, values.map(kind)


CONTAINERS = [
    lambda hint, values: (list[hint], st.lists(values, max_size=2)),
    lambda hint, values: (deque[hint], st.lists(values, max_size=2).map(deque)),
    lambda hint, values: (tuple[hint, int], st.tuples(values, st.integers())),
    lambda hint, values: (dict[str, hint], st.dictionaries(TEXT, values, max_size=2)),
    lambda hint, values: (dict[int, hint], st.dictionaries(st.integers(), values, max_size=2)),
    lambda hint, values: (hint | None, st.none() | values),
    lambda hint, values: (TypedDict("Keys", {"fields": hint}), st.fixed_dictionaries({"fields": values})),
    lambda hint, values: (kind := NamedTuple("Pair", [("first", hint)]), values.map(kind)),
    as_dataclass,
    as_model,
    as_model,
]


@st.composite
def hinted_values(draw):
    hint, values = draw(st.sampled_from(HASHABLE))
    if draw(st.integers(0, 4)) == 0:
        hint, values = frozenset[hint], st.frozensets(values, max_size=3)
    for contain in draw(st.lists(st.sampled_from(CONTAINERS), max_size=3)):
        hint, values = contain(hint, values)
    return hint, draw(values)


def as_input(hint, value):
    def handler(given: hint): ...

    signature = Signature(handler, {})
    return signature.keywords(signature.validated("node.handler", payload.write({"given": value}, "input")))["given"]


def as_result(hint, value):
    return hints.reader(hint, "result")(payload.write(value, "result"))


def set_fields(value):
    """Models are equal whichever of their fields were set."""
    if isinstance(value, BaseModel):
        return sorted(value.model_fields_set), set_fields(dict(value))
    if dataclasses.is_dataclass(value):
        return set_fields(vars(value))
    if isinstance(value, dict | list | tuple | deque):
        return list(map(set_fields, value.values() if isinstance(value, dict) else value))
    return type(value)


@settings(derandomize=True, max_examples=500, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(hinted_values())
def test_a_value_arrives_equal_or_is_refused_before_it_is_sent(case):
    hint, value = case
    try:
        payload.write(value, "value")
    except InvalidPayload as refusal:
        assert "NaN or infinity" in refusal.message  # noqa: PT017
        return

    for arrived in (as_input(hint, value), as_result(hint, value)):
        assert (arrived, set_fields(arrived)) == (value, set_fields(value))


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    id: UUID = Field(default_factory=uuid4)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Tree(BaseModel):
    leaf: bytes = b"\xff"
    below: list["Tree"] = []


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date
    image: bytes


class Hex(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")
    image: bytes


class Loose(BaseModel, extra="allow"):
    anything: Any = None
    either: bytes | Dog | int = 0
    encoded: pydantic.Base64Bytes = b""
    url: pydantic.HttpUrl | None = None


class OwnSerialisers(BaseModel):
    key: SecretStr
    other: SecretStr
    n: int = 1

    @pydantic.field_serializer("key")
    def write_key(self, key) -> SecretStr:
        return key

    @pydantic.model_serializer(mode="wrap")
    def write(self, write):
        return write(self) | {"other": self.other}


class Point(msgspec.Struct):
    x: int
    tag: bytes


class Branch(TypedDict, Generic[T]):
    value: T
    below: NotRequired["list[Branch[T]]"]


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Annotated[Cat | Dog, Field(discriminator="kind")], Dog()),
        (Cat | Dog, Cat()),
        (Tree, Tree(below=[Tree(leaf=b"\xfe"), Tree()])),
        (Strict, Strict(day=date(2030, 1, 1), image=b"\xff")),
        (Hex, Hex(image=b"\xff")),
        (Loose, Loose(either=Dog(), encoded=b"YQ==", url="https://example.com/a", more=1)),
        (Loose, Loose(either=b"\xff")),
        (pydantic.RootModel[list[Tree]], pydantic.RootModel[list[Tree]]([Tree()])),
        (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/a")),
        (Annotated[Tree, Sensitive], Tree(leaf=b"\xfe")),
        (OwnSerialisers, OwnSerialisers(key="a", other="b")),
        (date | datetime, datetime(2030, 1, 1)),
        (datetime | date, date(2030, 1, 1)),
        (float | Decimal, Decimal("0.1")),
        (Point, Point(1, b"\xff")),
        (bytearray, bytearray(b"\xff")),
        (dict[bytes, int], {b"\xff": 1}),
        (Branch[date], {"value": date(2030, 1, 1), "below": [{"value": date(2030, 1, 2)}]}),
        (numpy.int16, numpy.int16(7)),
        (pandas.Timestamp, pandas.Timestamp("2030-01-01T10:00+10:00")),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_type_with_rules_of_its_own_arrives_equal(hint, value):
    for arrived in (as_input(hint, value), as_result(hint, value)):
        assert (arrived, set_fields(arrived)) == (value, set_fields(value))


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (numpy.int64(6), 6),
        (numpy.bool_(True), True),
        (numpy.float32(0.5), 0.5),
        (numpy.str_("a"), "a"),
        (numpy.datetime64("2030-01-03", "ns"), "2030-01-03T00:00:00"),
        (numpy.timedelta64(2, "s"), "PT2S"),
        (pandas.Timestamp("2030-01-03", tz="UTC"), "2030-01-03T00:00:00Z"),
        (pandas.Timedelta(seconds=2), "PT2S"),
    ],
    ids=repr,
)
def test_a_scalar_from_a_table_is_sent_as_a_plain_value_in_a_model_too(value, plain):
    bare, inside = payload.decode(payload.write([value, Loose(anything=value, more=value)], "value"))

    assert json.dumps([bare, inside["anything"], inside["more"]]) == json.dumps([plain] * 3)


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: Loose(anything=value), Secret[Any]])
@pytest.mark.parametrize(
    ("value", "words"),
    [
        (pandas.NaT, "missing value"),
        (pandas.NA, "missing value"),
        (numpy.datetime64("NaT", "ns"), "missing value"),
        (numpy.float32("nan"), "NaN"),
        (pandas.Timestamp(1), "nanoseconds"),
        (numpy.datetime64(1, "ns"), "nanoseconds"),
        (numpy.arange(3), "type ndarray"),
    ],
    ids=repr,
)
def test_what_would_arrive_changed_is_refused_by_name(value, words, wrap):
    with pytest.raises(InvalidPayload, match=words):
        payload.write(wrap(value), "value")


def test_a_reader_with_no_class_gets_every_field_and_no_mark():
    assert payload.decode(payload.write(Tree(), "value")) == {"leaf": "/w==", "below": []}


def test_a_secret_is_found_wherever_it_lies_in_a_large_payload():
    for length in range((32 << 10) - 20, (32 << 10) + 5):
        assert payload.decode(payload.write(["x" * length, SecretStr("a")], "value"))[1] == "a"


def test_sets_are_written_alike_by_every_process():
    script = """
import dataclasses, pydantic
from atfgraph.wire import payload
words = {"red", "green", "blue", "cyan", 7}
model = pydantic.create_model("Tags", typed=(set[str | int], ...), loose=(object, ...))(typed=words, loose=words)
record = dataclasses.make_dataclass("Record", ["tags"])([frozenset(words)])
print(bytes(payload.write({"z": words, "model": model, "record": record}, "input", repeatable=True)))
"""
    written = {subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": n}) for n in "123"}

    assert len(written) == 1


class Login(BaseModel):
    password: SecretStr
    note: str | None = None


@pytest.mark.parametrize(
    "make",
    [SecretStr, lambda text: Login(password=text), lambda text: {2**70: [Secret[str](text)]}],
    ids=["bare", "in a model", "beside a large integer"],
)
def test_two_secrets_are_two_contents_and_neither_is_written_for_people(make):
    assert content_of(make("first")) == content_of(make("first")) != content_of(make("second"))
    assert MASK.encode() in (shown := bytes(payload.encode(make("first"), "progress data")))
    assert b"first" not in shown


def test_clearing_a_field_is_other_content_than_leaving_it():
    assert content_of(Login(password="a", note=None)) != content_of(Login(password="a"))


def test_importing_the_sdk_and_sending_plain_values_loads_no_pydantic():
    script = "import sys, atfgraph; atfgraph.hints.reader(None, '')(atfgraph.wire.payload.write([1], ''))\n"

    subprocess.run([sys.executable, "-c", script + "sys.exit('pydantic' in sys.modules)"], check=True)
