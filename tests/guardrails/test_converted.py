"""A built-in check of the input also judges what the handler is about to be given."""

from decimal import Decimal

import pydantic
import pytest
from pydantic import AliasChoices, BaseModel, Field, SecretStr

from atfgraph import Guardrail, TraversalFailed, allowed_values, json_schema, max_chars
from atfgraph.testing import Sandbox


class Order(BaseModel, populate_by_name=True):
    ship_by: str = Field("unsaid", alias="shipBy")
    note: SecretStr | None = Field(None, validation_alias=AliasChoices("note", "memo"), exclude=True)


@pydantic.dataclasses.dataclass(config={"populate_by_name": True})
class Box:
    box_size: str = Field("unsaid", alias="boxSize")


SHIPPING = allowed_values("rule", "order.shipBy", ["sea"])
AT_MOST_500 = json_schema("rule", {"additionalProperties": {"maximum": 500}}, "input")


@pytest.mark.parametrize(
    ("guardrail", "refused", "passed"),
    [
        (SHIPPING, {"order": {"ship_by": "air"}}, {"order": {"ship_by": "sea"}}),
        (SHIPPING, {"order": {"ship_by": "air", "$atfgraph.unset": ["shipBy"]}}, {"order": {}}),
        (allowed_values("rule", "order.ship_by", ["sea"]), {"order": {"shipBy": "air"}}, {}),
        (allowed_values("rule", "box.boxSize", ["S"]), {"box": {"box_size": "L"}}, {"box": {}}),
        (max_chars("rule", 3, ["order.note"], "input"), {"order": {"memo": "long"}}, {"order": {"memo": "ok"}}),
        (AT_MOST_500, {"count": "900"}, {"count": "400", "order": {"shipBy": "air"}}),
        (AT_MOST_500, {"count": "900"}, {"order": {"memo": SecretStr("hidden")}}),
        (AT_MOST_500, {"price": "900.5"}, {"price": "1.5"}),
        (allowed_values("rule", "price", [Decimal("1.50")]), {"price": "2"}, {"price": "1.50"}),
    ],
)
async def test_the_shape_of_the_input_does_not_get_a_value_past_a_check(app, guardrail, refused, passed):
    checked = []

    @app.skill(guardrails=[Guardrail("own", checked.append, "input"), guardrail])
    def place(order: Order | None = None, box: Box | None = None, count: int = 1000, price: Decimal = Decimal(0)):
        return "placed"

    async with Sandbox(app) as box:
        assert await box.run(place, passed) == "placed"
        with pytest.raises(TraversalFailed) as failure:
            await box.run(place, refused)

    assert (failure.value.code, len(checked)) == ("guardrail_violation", 2)
