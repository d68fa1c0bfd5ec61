"""Keys and sign-in."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from atfgraph.wire.fields import Nothing, Reply, Request, Text
from atfgraph.wire.payload import Limits

Role = Literal["admin", "operator", "viewer", "caller", "worker"]
KEY_NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.@-]{0,99}$(?!\n)"
KeyName = Annotated[str, Meta(pattern=KEY_NAME_PATTERN)]


PROTOCOL = 2  # Rises when an SDK that speaks the one before would go wrong.


class Greeting(Nothing):
    protocol: Annotated[int, Meta(ge=0, le=1000)] = PROTOCOL


class Hello(Reply):
    """The server, and who it takes the caller to be."""

    version: str
    caller: str
    role: Role
    limits: Limits


class CreateKey(Request):
    name: Text
    role: Role
    nodes: list[Text] = []  # For a worker key, the labels that it may serve.
    expires_at: Annotated[datetime, Meta(tz=True)] | None = None


class Key(Reply):
    name: str
    role: Role
    nodes: list[str]
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None
    revoked_at: datetime | None


class NewKey(Key):
    """The only reply that holds the key itself."""

    key: str


class Keys(Reply):
    items: list[Key]


class KeyRequest(Request):
    name: KeyName


class SignInLink(Reply):
    """`path` signs one browser in to the Console, once."""

    path: str
    expires_at: datetime
