"""The envelopes in which the link and the batch route carry many operations at once."""

from typing import Any

import msgspec

from atfgraph.errors import AccessDenied, APIError, BudgetExceeded, ConflictError, InvalidPayload, NotFound
from atfgraph.wire import payload
from atfgraph.wire.fields import json_field

PUSH = 0  # As a request's id: send no reply. As a reply's: tasks for a standing claim.
STREAM_TYPE = "application/x-ndjson"
KEEPALIVE_SECONDS = 2.0


class Asked(msgspec.Struct, gc=False):
    """One operation in a frame. `request` includes what its REST route takes from the path."""

    id: int
    op: str
    request: msgspec.Raw = json_field(b"{}")


class Answer(msgspec.Struct, gc=False):
    """The status and body that the operation's REST route would have given."""

    id: int
    status: int
    body: msgspec.Raw


class Asking(msgspec.Struct, gc=False):
    """An `Asked` on its way out."""

    id: int
    op: str
    request: Any


class Answering(msgspec.Struct, gc=False):
    """An `Answer` on its way out."""

    id: int
    status: int
    body: Any


class Problem(msgspec.Struct, omit_defaults=True):
    code: str
    message: str
    retry_after: float | None = None


class Refusal(msgspec.Struct):
    """The body of every reply that is not a success."""

    error: Problem


decode_asked = msgspec.json.Decoder(list[Asked]).decode
decode_answers = msgspec.json.Decoder(list[Answer]).decode
encode = payload.to_json

_BY_STATUS: dict[int, type[APIError]] = {
    401: AccessDenied,
    402: BudgetExceeded,
    403: AccessDenied,
    404: NotFound,
    409: ConflictError,
}
_PAYLOAD_CODES = {"invalid_payload", "payload_too_large", "nesting_too_deep"}


def refusal_of(error: APIError) -> Refusal:
    return Refusal(Problem(error.code, error.message, error.retry_after))


def error_from(status: int, body: bytes | msgspec.Raw) -> APIError:
    try:
        problem = msgspec.json.decode(body, type=Refusal).error
    except msgspec.DecodeError:
        problem = Problem("unexpected_reply", f"The reply was HTTP {status}, and not from an atfgraph server.")
    kind = InvalidPayload if problem.code in _PAYLOAD_CODES else _BY_STATUS.get(status, APIError)
    return kind(problem.message, code=problem.code, status=status, retry_after=problem.retry_after)
