"""Look into the JSON Schema of a capability, which any worker may have written."""

from typing import Any

Schema = dict[str, Any]


def alternatives(schema: Any, root: Schema) -> list[Schema]:
    """Return the schema, with all that it refers to or offers as a choice."""
    found: dict[int, Schema] = {}
    pending = [schema]
    while pending:
        if isinstance(each := pending.pop(), dict) and id(each) not in found:
            found[id(each)] = each
            branches = [branch for keyword in ("anyOf", "oneOf", "allOf") for branch in listed(each, keyword)]
            pending += reversed([_referred_to(each.get("$ref"), root), *branches])
    return list(found.values())


def listed(schema: Schema, keyword: str) -> list[Any]:
    return held if isinstance(held := schema.get(keyword), list) else []


def named(schema: Schema, keyword: str) -> dict[str, Any]:
    return held if isinstance(held := schema.get(keyword), dict) else {}


def _referred_to(reference: Any, root: Schema) -> Any:
    if not isinstance(reference, str):
        return None
    found: Any = root
    for part in reference.split("/")[1:]:
        found = found.get(part) if isinstance(found, dict) else None
    return found
