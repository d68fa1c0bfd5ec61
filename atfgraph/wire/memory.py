"""Values that steps share."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from atfgraph.errors import InvalidPayload
from atfgraph.wire.fields import Name, Position, Reply, Request, Seconds, Text, json_field
from atfgraph.wire.workers import LeaseRequest

Scope = Literal["run", "session", "node", "shared"]
Action = Literal["get", "set", "delete", "append", "incr"]
Prefix = Annotated[str, Meta(pattern=r"^[^\x00]*$", max_length=255)]
VALUE_BYTES = 1 << 20
ADDITIONS = ("append", "incr")  # Once applied, their records outlive a retry, which reads and sets afresh.
_AMOUNT = re.compile(rb"-?[0-9.]{1,900}([eE][-+]?\d{1,3})?")


class UseMemory(LeaseRequest):
    """Read or change one item. The reply is recorded under any `key`, so that a repeat changes nothing again."""

    key: Text | None
    scope: Scope
    item: Text
    action: Action
    shared: Name | None = None
    value: msgspec.Raw = json_field(b"null")
    ttl: Seconds | None = None
    if_version: Position | None = None  # 0 stands for an item that does not exist.
    undoes: list[Text] = []  # Keys of earlier additions that this wipes out. Recorded with it, if it is applied.
    tag: Text | None = None  # Names the item in the record of an addition.

    def check(self) -> None:
        if len(self.value) > VALUE_BYTES:
            raise InvalidPayload(
                f"An item of memory holds at most {VALUE_BYTES:,} bytes.", code="payload_too_large", status=413
            )
        if self.action == "incr" and not _AMOUNT.fullmatch(bytes(self.value)):
            raise InvalidPayload("The amount to add must be a number.")


class Remembered(Reply):
    """`version` is 0 for an item that does not exist. With a `problem`, nothing was changed."""

    version: int = 0
    value: msgspec.Raw = json_field(b"null")
    problem: Literal["version_conflict", "not_a_number", "not_a_list", "value_too_large"] | None = None


class ListMemory(LeaseRequest):
    scope: Scope
    shared: Name | None = None
    prefix: Prefix = ""
    cursor: Prefix = ""


class MemoryKeys(Reply):
    items: list[str]
    next_cursor: str | None = None


class DeleteSession(Request):
    """Cancel a session's turns, and erase them and its memory. Only an operator can name another `owner`."""

    session_id: Text
    owner: Text | None = None
