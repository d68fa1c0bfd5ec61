"""Fill in the OpenAPI document from the operations' declarations."""

import inspect
import re
from functools import cache
from typing import Any

import msgspec

from atfgraph.wire import frames
from atfgraph.wire.fields import ID_PATTERN, Reply, Request
from atfgraph.wire.operations import LIST_EVENTS, OPERATIONS

INTRODUCTION = """\
Every request needs a key, from `atfg key create NAME --role caller`, or `--role worker --node LABEL`.

A **client** posts a step and waits for its end with `wait`. A `target` is `node.capability`.

A **worker** registers once, then claims in one loop: `permits` is how many more steps it can run, and a claim that
waits ends the one before it. It ends each task with `complete` or `fail`. Checking a task's `input` against its
schema, and stopping it at `timeout_seconds`, are the worker's jobs. It calls `renew` at least three times in each
`lease_seconds`.

After a lost reply, send the same request again: it gets the first answer. For `submit` that takes a `request_id`
or an `idempotency_key`, and for `progress` and `signal` a `key`. The exception is `claim`, whose lost tasks stay
leased: hand back a lease that two renewals in a row list and that you never received.

`/batch` and the WebSocket `/link` carry the same operations, named by their `operationId`.
"""

_REFUSALS = {
    "400": "The request is malformed, or past a limit. The message says how.",
    "401": "The key is missing, wrong or revoked.",
    "403": "The key's role or a policy forbids it.",
    "404": "There is no such thing, for this key. A worker that gets `unknown_worker` registers again.",
    "409": "It conflicts with what has happened. A worker that gets `lease_lost` or `step_ended` drops the task.",
    "413": "The payload is too large.",
    "429": "A rate or the server's capacity is used up. Repeat it after `retry_after` seconds.",
    "503": "The server cannot use its database, and the request may or may not have been applied. Repeat it.",
    "default": "Refused.",
}
_FIELD_COMMENT = re.compile(r"^    (\w+): .*  # (.+)$", re.MULTILINE)

_TYPES = [
    frames.Refusal,
    list[frames.Asked],
    list[frames.Answer],
    *(kind for operation in OPERATIONS.values() for kind in (operation.request, operation.reply)),
]


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def completed(document: Any) -> Any:
    references, components = msgspec.json.schema_components(_TYPES, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(_TYPES, references, strict=True))
    for base in (Request, Reply):
        _explain_fields(base, components)
    document["components"]["schemas"] = components
    document["components"]["responses"] = {
        status: {"description": meaning, **_json(schemas[frames.Refusal])} for status, meaning in _REFUSALS.items()
    }
    for methods in document["paths"].values():
        for route in methods.values():
            operation = OPERATIONS.get(route["operationId"])
            route["responses"] = {
                "200": {"description": "Done", **_json(schemas[operation.reply if operation else list[frames.Answer]])},
                **{status: {"$ref": f"#/components/responses/{status}"} for status in _REFUSALS},
            }
            if operation is None:
                route["requestBody"] = {"required": True, **_json(schemas[list[frames.Asked]])}
                route["responses"]["200"]["content"][frames.STREAM_TYPE] = {}
                route["description"] = (
                    f"With `Accept: {frames.STREAM_TYPE}`, answers come as they are ready, an array a line."
                )
                continue
            request = components[operation.request.__name__]
            roles = f"Roles: {', '.join(sorted(operation.roles))}."
            route["description"] = f"{request.get('description', '')}\n\n{roles}".lstrip()
            _describe_request(route, request, operation.path, has_body=operation.method != "GET")
            if operation is LIST_EVENTS:
                route["responses"]["200"]["content"]["text/event-stream"] = {}
    return document


@cache
def _field_comments(kind: type) -> dict[str, str]:
    return dict(_FIELD_COMMENT.findall(inspect.getsource(kind))) if kind.__module__.startswith("atfgraph.") else {}


def _explain_fields(kind: type[object], components: dict[str, Any]) -> None:
    """A field is explained once, by the comment beside it."""
    for name, schema in components.get(kind.__name__, {}).get("properties", {}).items():
        for ancestor in kind.__mro__:
            if comment := _field_comments(ancestor).get(name):
                schema.setdefault("description", comment)
        for choice in schema.get("anyOf", [schema]):
            if choice.get("pattern") == ID_PATTERN:
                choice["format"] = "uuid"
    for subclass in kind.__subclasses__():
        _explain_fields(subclass, components)


def _describe_request(route: dict[str, Any], request: dict[str, Any], path: str, *, has_body: bool) -> None:
    route["parameters"], body = [], {}
    for name, schema in request["properties"].items():
        is_in_path = f"{{{name}}}" in path
        if is_in_path or not has_body or name == "wait":
            # A query leaves a parameter out where JSON would say null.
            plain = next((each for each in schema.get("anyOf", ()) if each != {"type": "null"}), schema)
            where = "path" if is_in_path else "query"
            is_required = is_in_path or name in request["required"]
            plain = {key: value for key, value in plain.items() if not (is_required and key == "default")}
            route["parameters"].append({"name": name, "in": where, "required": is_required, "schema": plain})
        if has_body and not is_in_path:
            body[name] = schema
    if body:
        required = [name for name in request["required"] if name in body]
        schema = {"type": "object", "properties": body, "required": required, "additionalProperties": False}
        route["requestBody"] = {"required": bool(required), **_json(schema)}
