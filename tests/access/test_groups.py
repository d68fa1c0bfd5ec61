"""Which values of a concurrency key count as one."""

from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest

from atfgraph.hints.signature import Signature
from atfgraph.wire.payload import encode
from policies.conditions import group_of

ID = UUID("abcdefab-0000-0000-0000-000000000000")
LONG = 2**53 + 1


class Account(pydantic.BaseModel):
    number: int
    branch: str = "main"


@pytest.mark.parametrize(
    ("hint", "same", "other"),
    [
        (int, [1, 1.0, "001", " 1 ", "1.0", True], 2),
        (int | None, [LONG, str(LONG), f"{LONG}.0"], LONG - 1),
        (Decimal, [7.5, "7.50", "75e-1"], 7),
        (str, ["007"], "7"),
        (UUID, [str(ID), str(ID).upper(), ID.hex, ID.urn], str(UUID(int=1))),
        (bool, [True, 1, "yes"], "no"),
        (date, ["1970-01-02", "1970-01-02T00:00:00", 86_400], "1970-01-03"),
        (datetime, ["2030-01-01T10:00:00+10:00", "2030-01-01T00:00:00Z"], "2030-01-01T10:00:00Z"),
        (Account, [{"number": 7}, {"branch": "main", "number": "7"}], {"number": 7, "branch": "north"}),
    ],
    ids=str,
)
def test_values_are_in_one_group_when_the_handler_gets_the_same(hint, same, other):
    def handler(key: hint): ...

    signature = Signature(handler, {})
    *groups, apart = (group_of({"key": each}, "key", signature.input_schema()) for each in (*same, other))
    first, *rest = (
        signature.keywords(signature.validated("node.handler", encode({"key": each}, "input"))) for each in same
    )

    assert all(each == first for each in rest)
    assert set(groups) == {groups[0]} != {apart}


@pytest.mark.parametrize("declared", [None, 3, {"type": "number"}, {"format": 3}, {"anyOf": 3}], ids=str)
def test_a_value_or_a_schema_that_makes_no_sense_is_grouped_as_it_was_sent(declared):
    assert group_of({"key": "nan"}, "key", {"properties": {"key": declared}}) == "nan"
