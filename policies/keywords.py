"""Find what JSON Schema would silently pass over in a rule's condition, so that the rule covered more than it says."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from atfgraph.wire.schemas import Schema

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_EXAMPLE = {"amount": {"maximum": 100}}

_NOTES = {"$schema", "$id", "$anchor", "$dynamicAnchor", "$comment", "title", "description", "default", "examples"}
_NOTES |= {"deprecated", "readOnly", "writeOnly"}
_DEFINITIONS = {"$defs", "definitions"}
# Their schemas judge the very value that they stand beside.
_IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"}
_FOR_FIELDS = {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"}
_FOR_ITEMS = {"items", "prefixItems", "contains", "unevaluatedItems"}
_FOR_OBJECTS = _IN_PLACE | _FOR_FIELDS | {"$ref", "$dynamicRef", "type", "enum", "const"}
_FOR_OBJECTS |= {"required", "dependentRequired", "minProperties", "maxProperties"}
_FOR_OTHERS = _FOR_ITEMS | {"minItems", "maxItems", "uniqueItems", "minContains", "maxContains"}
_FOR_OTHERS |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_FOR_OTHERS |= {"minLength", "maxLength", "pattern"}
_UNCHECKED = {"format", "contentEncoding", "contentMediaType", "contentSchema"}
_KEYWORDS = _NOTES | _DEFINITIONS | _FOR_OBJECTS | _FOR_OTHERS
_BY_NAME = _DEFINITIONS | {"properties", "patternProperties", "dependentSchemas"}
_NEEDS = {"then": {"if"}, "else": {"if"}, "if": {"then", "else"}}
_NEEDS |= {"minContains": {"contains"}, "maxContains": {"contains"}}


def lists_fields(schema: Schema) -> bool:
    """Whether it is the commonest slip: fields with their schemas, and no `properties` around them."""
    return bool(schema) and all(name not in _KEYWORDS and isinstance(each, dict) for name, each in schema.items())


def about_fields(fields: Schema) -> Schema:
    return {"properties": fields, "required": list(fields)}


def fields_in(schema: Any) -> set[str]:
    """Return the fields of the input itself that a valid schema names."""
    if not isinstance(schema, dict):
        return set()
    beside = [each for keyword in _IN_PLACE & schema.keys() for _, each in _schemas_under(keyword, schema[keyword])]
    return {*schema.get("properties", ()), *schema.get("required", ())}.union(*map(fields_in, beside))


def fault_in(schema: Schema) -> str | None:
    """`schema` is valid JSON Schema."""
    if fault := next(_faults(schema, "#", is_input=True), None):
        return fault
    if not any(_says_something(name, value) for name, value in schema.items()):
        return f"Every input fits this schema. Leave it out to cover them all, or write one such as {_like(_EXAMPLE)}."
    return None


def _like(fields: Schema) -> str:
    return json.dumps(about_fields(fields), ensure_ascii=False)


def _says_something(keyword: str, value: Any) -> bool:
    """Of the input, which is always an object."""
    if keyword == "properties":
        return any(each is False or (each is not True and each.keys() - _NOTES) for each in value.values())
    if keyword == "type":
        return "object" not in value
    return keyword in _FOR_OBJECTS and value is not True and value not in ({}, [])


def _faults(schema: Any, place: str, *, is_input: bool) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    for keyword, value in schema.items():
        found = f'"{keyword}"' if place == "#" else f'"{keyword}" at {place}'
        if keyword in _UNCHECKED and not isinstance(value, dict):
            yield f'{found} is only a note in JSON Schema, and is not checked. Use "pattern" or "enum".'
        elif keyword not in _KEYWORDS:
            near = difflib.get_close_matches(keyword, _KEYWORDS, 1, 0.75)
            fields = (
                schema if lists_fields(schema) else {keyword: value if isinstance(value, dict) else {"const": value}}
            )
            advice = f'Did you mean "{near[0]}"?' if near else f"To judge a field, write {_like(fields)}."
            yield f"{found} is not a keyword of JSON Schema, so it would be ignored. {advice}"
        elif is_input and keyword in _FOR_OTHERS:
            yield f"{found} would be ignored, as the input is an object. Name the field, as in {_like(_EXAMPLE)}."
        elif keyword in _NEEDS and not _NEEDS[keyword] & schema.keys():
            yield f"{found} would be ignored without {' or '.join(map(json.dumps, sorted(_NEEDS[keyword])))} beside it."
        elif keyword == "$schema" and str(value).rstrip("#") != _DIALECT:
            yield f"{found} names a dialect that ignores some keywords. Leave it out, for draft 2020-12."
        elif keyword in _IN_PLACE | _FOR_FIELDS | _FOR_ITEMS | _DEFINITIONS:
            for path, below in _schemas_under(keyword, value):
                yield from _faults(below, f"{place}/{path}", is_input=is_input and keyword in _IN_PLACE)


def _schemas_under(keyword: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, list):
        return [(f"{keyword}/{number}", each) for number, each in enumerate(value)]
    if keyword in _BY_NAME and isinstance(value, dict):
        return [(f"{keyword}/{name}", each) for name, each in value.items()]
    return [(keyword, value)]
