"""json_schema says which rule a value broke, using nothing but the schema."""

import json
import subprocess
import sys

import pytest
from pydantic import BaseModel

from atfgraph.guardrails import json_schema
from tests.guardrails.refusals import SECRET, refusal

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


class Leg(BaseModel):
    origin: str
    onward: list["Leg"] = []


async def test_a_schema_may_refer_to_its_own_parts():
    guardrail = json_schema("shape", Leg.model_json_schema())

    assert await refusal(guardrail, {"origin": "BNE", "onward": [{"origin": "SYD"}]}) is None
    assert 'missing "origin"' in await refusal(guardrail, {"origin": "BNE", "onward": [{SECRET: 1}]})


@pytest.mark.parametrize(
    ("schema", "rule"),
    [
        ({"properties": {"card": {"type": "integer"}}}, "#/properties/card/type"),
        ({"additionalProperties": False}, "#/additionalProperties"),
        ({"additionalProperties": {"enum": ["x"]}}, "#/additionalProperties/enum"),
        ({"patternProperties": {"^4": {"maxLength": 1}}}, "#/patternProperties/^4/maxLength"),
        ({"propertyNames": {"pattern": "^[a-z]+$"}}, "#/propertyNames/pattern"),
        ({"unevaluatedProperties": False}, "#/unevaluatedProperties"),
        ({"anyOf": [{"type": "null"}, {"maxProperties": 1}]}, "#/anyOf"),
        ({"$schema": DRAFT_7, "dependencies": {"iban": {}, "card": ["expiry"]}}, '#/dependencies (missing "expiry")'),
        (False, "#"),
    ],
)
async def test_a_refusal_names_the_rule_and_no_key_or_value_of_the_data(schema, rule):
    reason = await refusal(json_schema("shape", schema), {"card": SECRET, SECRET: SECRET})

    assert reason == f"it breaks the schema's rule at {rule}"


@pytest.mark.parametrize(
    ("items", "unique"),
    [
        ([1, True, [0], [False], {}, []], True),
        ([1, 1.0], False),
        ([{"a": 1, "b": [2]}, {"b": [2], "a": 1}], False),
        ([[{"n": number} for number in range(50_000)]], True),  # Compared in pairs, these would outlast the test run.
    ],
)
async def test_unique_items_are_told_apart_as_json(items, unique):
    guardrail = json_schema("shape", {"$schema": DRAFT_7, "uniqueItems": True, "items": {"$ref": "#"}})

    assert (await refusal(guardrail, items) is None) is unique


async def test_unevaluated_parts_of_a_large_value_are_found():
    """Looked up in a list, these would outlast the test run."""
    properties = json_schema("shape", {"allOf": [{"patternProperties": {"^k": {}}}], "unevaluatedProperties": False})
    items = json_schema("shape", {"contains": {"type": "integer"}, "unevaluatedItems": False})
    keys = dict.fromkeys(f"k{number}" for number in range(400_000))

    assert await refusal(properties, keys) is None
    assert "unevaluatedProperties" in await refusal(properties, keys | {"other": 1})
    assert "unevaluatedItems" in await refusal(items, [*range(400_000), "other"])


@pytest.mark.parametrize("schema", [{"type": "text"}, {"pattern": "("}, {"required": "id"}, {"$schema": 7}, "object"])
def test_a_bad_schema_is_refused_when_written(schema):
    with pytest.raises(ValueError, match='schema of guardrail "shape" is invalid'):
        json_schema("shape", schema)


def test_a_reference_to_nothing_is_refused_when_written():
    with pytest.raises(ValueError, match="does not contain"):
        json_schema("shape", {"items": {"$ref": "#/$defs/missing"}})


def test_a_schema_kept_elsewhere_is_never_fetched(tmp_path):
    elsewhere = tmp_path / "anything.json"
    elsewhere.write_text(json.dumps({}))
    reference = {"$ref": elsewhere.as_uri()}

    with pytest.raises(ValueError, match="Nothing is fetched"):
        json_schema("shape", {"properties": {"a": reference}})
    with pytest.raises(ValueError, match="does not contain"):
        json_schema("shape", {"$ref": "#/unknown", "unknown": reference})


def test_jsonschema_is_not_imported_until_it_is_needed():
    program = "import sys, atfgraph.guardrails; print('jsonschema_rs' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
