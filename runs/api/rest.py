"""Give each declared operation its django-ninja route."""

import inspect
import math
import re
from collections.abc import Awaitable, Callable
from typing import Any, get_origin

import msgspec
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from ninja import NinjaAPI
from ninja.errors import AuthenticationError
from ninja.security import HttpBearer

from atfgraph import __version__
from atfgraph.errors import APIError, NotFound
from atfgraph.wire import frames
from atfgraph.wire.headers import REFUSAL_HEADER
from atfgraph.wire.operations import LIST_EVENTS, OPERATIONS, Operation
from runs.api import openapi
from runs.api.exchange import checked_json, refusal_for
from runs.api.streams import EVENT_STREAM, batch_reply, event_stream, performed
from runs.operations import Peer, authenticate, perform
from runs.operations.peer import unauthenticated
from runs.operations.refusals import check_role

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Bearer(HttpBearer):
    async def authenticate(self, request: HttpRequest, token: str) -> Peer:
        return await authenticate(token)


class _API(NinjaAPI):
    def get_openapi_schema(self, **options: Any) -> Any:
        return openapi.completed(super().get_openapi_schema(**options))


api = _API(title="atfgraph", version=__version__, description=openapi.INTRODUCTION, auth=Bearer(), docs_url=None)


def refuse(request: HttpRequest, exception: Any) -> HttpResponse:
    if isinstance(exception, AuthenticationError):
        exception = unauthenticated()
    error = refusal_for(exception)
    response = HttpResponse(frames.encode(frames.refusal_of(error)), "application/json", status=error.status)
    response[REFUSAL_HEADER] = error.code
    if error.retry_after is not None:
        response["Retry-After"] = math.ceil(error.retry_after)
    if error.status == 401:
        response["WWW-Authenticate"] = "Bearer"
    return response


async def no_route(request: HttpRequest) -> HttpResponse:
    return refuse(request, NotFound("There is no such route. They are listed at /api/v1/openapi.json."))


for kind in (Exception, AuthenticationError):
    api.add_exception_handler(kind, refuse)


def _view(operation: Operation[Any, Any]) -> Callable[..., Awaitable[HttpResponseBase]]:
    types = {field.name: field.type for field in msgspec.structs.fields(operation.request)}

    def from_query(name: str, values: list[str]) -> Any:
        kind = types.get(name, str)
        is_list = get_origin(kind) is list
        if len(values) > 1 and not is_list:
            raise APIError(f"The query parameter {name} takes one value, and was given {len(values)}.")
        try:
            return msgspec.convert(values if is_list else values[0], kind, strict=False)
        except msgspec.ValidationError as error:
            raise APIError(f"The query parameter {name} is invalid: {error}.") from None

    async def view(request: HttpRequest, **from_path: str) -> HttpResponseBase:
        peer: Peer = request.auth  # type: ignore[attr-defined]
        check_role(peer, operation)
        fields: dict[str, Any] = _decode_fields(checked_json(request.body)) if request.body else {}
        fields |= {name: from_query(name, values) for name, values in request.GET.lists()} | from_path
        asked = operation.decode_request(frames.encode(fields))
        if operation is LIST_EVENTS and EVENT_STREAM in request.headers.get("Accept", ""):
            return await event_stream(request, peer, asked)
        reply = await performed(peer, perform(peer, operation, asked))
        return HttpResponse(frames.encode(reply), "application/json")

    view.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("request", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=str)
            for name in re.findall(r"{(\w+)}", operation.path)
        ]
    )
    return view


for declared in OPERATIONS.values():
    route = re.sub(r"{name}$", "{path:name}", declared.path)  # A signal's name may have a slash in it.
    api.api_operation(
        [declared.method], route, operation_id=declared.name, url_name=declared.name, summary=declared.summary
    )(_view(declared))


@api.post("/batch", operation_id="batch", summary="Perform many operations in one request")
async def batch(request: HttpRequest) -> HttpResponseBase:
    return await batch_reply(request, request.auth)  # type: ignore[attr-defined]
