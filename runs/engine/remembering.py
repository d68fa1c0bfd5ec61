"""The change that reads or writes an item of memory."""

from typing import TYPE_CHECKING, Any

import msgspec

from atfgraph.wire.memory import ADDITIONS, VALUE_BYTES, UseMemory
from atfgraph.wire.operations import USE_MEMORY
from runs.engine.change import Fenced
from runs.engine.grants import Grant
from runs.engine.statement import sql

if TYPE_CHECKING:
    from runs.engine.service import Service


class Remember(Fenced):
    statement = sql("use_memory")
    value_bytes = VALUE_BYTES

    def __init__(self, service: "Service", grant: Grant, scope: str, request: UseMemory) -> None:
        super().__init__(service, grant)
        self.key, self.scope, self.item, self.action = request.key, scope, request.item, request.action
        self.value, self.ttl, self.if_version = request.value, request.ttl, request.if_version
        self.generation, self.lasts = grant.generation, request.action in ADDITIONS
        self.undoes = msgspec.json.encode(request.undoes) if request.undoes else None
        self.tag = request.tag
        self.subject = f"{scope}\n{request.item}"

    def applied(self, row: Any) -> None:
        self.answer(USE_MEMORY.decode_reply(row.reply))
