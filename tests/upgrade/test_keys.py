"""Calls that were stored in format 1 keep their keys, however values are written now."""

from pathlib import Path

import pytest
from pydantic import BaseModel, SecretStr

from atfgraph.format1 import _likeness


class Login(BaseModel):
    password: SecretStr
    photo: bytes = b"text"


@pytest.mark.parametrize(
    ("value", "then"),
    [
        (Login(password="a"), b'{"password":"**********","photo":"text"}'),
        ([2**70, Login(password="a")], b'[1180591620717411303424,{"password":"**********","photo":"text"}]'),
        ({"b": b"\xff", "a": {2, 1}}, b'{"a":[1,2],"b":"/w=="}'),
        (SecretStr("a"), b"SecretStr"),
        ([Path("a")], b"list"),
        ([2**70, float("nan")], b"list"),
    ],
)
def test_a_value_is_named_as_it_was_then(value, then):
    assert _likeness(value) == then
