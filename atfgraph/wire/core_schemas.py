"""Walk and change the schemas from which Pydantic builds its validators and serialisers."""

from collections.abc import Callable, Iterable
from typing import Any

Node = dict[str, Any]

SENSITIVE = "atfgraph_sensitive"  # In the metadata of a node whose hint has `Sensitive`.
_ABOVE_OTHERS = (
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "arguments_schema", "return_schema"),
    *("lax_schema", "strict_schema", "json_schema", "python_schema"),
    *("choices", "fields", "computed_fields", "definitions", "steps"),
)


def is_secret(node: Node) -> bool:
    """Whether it is one of Pydantic's secret types, which it would write as asterisks."""
    function = node.get("serialization", {}).get("function")
    return getattr(function, "__module__", "") == "pydantic.types" and "secret" in getattr(function, "__name__", "")


def is_sensitive(node: Node) -> bool:
    return bool((node.get("metadata") or {}).get(SENSITIVE))


def spells_itself(node: Node) -> bool:
    """Whether the type has its own way to write and read what is below it, as `Base64Bytes` has."""
    has_serialiser = node.get("serialization", {}).get("type") == "function-plain" and not is_secret(node)
    return has_serialiser or node.get("config", {}).get("val_json_bytes", "utf8") != "utf8"


def rewritten(node: Node, change: Callable[[Node], Node]) -> Node:
    """Return a copy, with `change` applied to each node from the bottom up."""
    below = {} if spells_itself(node) else {key: node[key] for key in _ABOVE_OTHERS if key in node}
    return change(node | {key: _mapped(each, lambda one: rewritten(one, change)) for key, each in below.items()})


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    _mapped([node[key] for key in _ABOVE_OTHERS if key in node], found.append)
    return found


def nodes(
    node: Node, definitions: Iterable[Node] = (), stop_at: Callable[[Node], bool] = lambda _: False
) -> list[Node]:
    """Return the node and all below it, with those of the `definitions` that they refer to."""
    found, unvisited = [node], {each["ref"]: each for each in definitions}
    for each in found:
        if each.get("schema_ref") in unvisited:
            found.append(unvisited.pop(each["schema_ref"]))
        elif not stop_at(each):
            found += children(each)
    return found


def _mapped(held: Any, function: Callable[[Node], Any]) -> Any:
    """`held` is a node, or a list or a dict of them."""
    if isinstance(held, list | tuple):
        return type(held)(_mapped(each, function) for each in held)
    if not isinstance(held, dict):
        return held
    if isinstance(held.get("type"), str) or ("name" in held and isinstance(held["name"], str)):
        return function(held)
    return {key: _mapped(each, function) for key, each in held.items()}
