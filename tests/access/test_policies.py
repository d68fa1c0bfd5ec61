"""Who may call what."""

import asyncio
import html
import json
import re
import uuid
from decimal import Decimal

import pydantic
import pytest

from atfgraph import AccessDenied, APIError
from atfgraph.wire import operations as ops
from atfgraph.wire.fields import Nothing
from atfgraph.wire.policies import AccessPolicy, ListAudit
from tests.support.processes import atfg
from tests.support.waiting import until


async def test_a_refusal_names_its_rule_makes_no_step_and_is_audited(manual, client, client_for, rule, transport):
    worker, caller = await manual(), await client_for("caller")
    await rule("allow", f"key:{caller.key.name}")
    name = await rule("deny", "key:caller-*")

    with pytest.raises(AccessDenied, match=f'the rule "{name}" denies it') as refusal:
        await caller.submit(worker.target, {"card": "private"})
    assert (refusal.value.status, await client.runs(target=worker.target)) == (403, [])
    for _ in range(9):
        with pytest.raises(AccessDenied):
            await caller.submit(worker.target)

    async def counted():
        entries = (await client.request(ops.LIST_AUDIT, ListAudit(limit=10))).items
        return sum(each.count for each in entries if each.subject == worker.target) == 10 and entries

    entries = await until(counted, "ten refusals in the log")
    denied, added = entries[0], next(each for each in entries if each.action != "call.denied")
    assert entries.index(added) <= 2  # One for each minute.
    assert (denied.actor, denied.action, denied.subject) == (f"key:{caller.key.name}", "call.denied", worker.target)
    assert (added.action, added.subject, "private" in denied.detail) == ("policy.added", name, False)
    assert await client.submit(worker.target)


async def test_a_childs_caller_is_its_parents_node_and_a_replay_is_refused_as_it_was(app, serve, client, rule):
    app.skill(name="leaf")(lambda: "called")

    @app.traversal()
    async def parent():
        with pytest.raises(AccessDenied):
            await app.traverse("leaf")
        await app.wait_for("go")
        return await app.traverse("leaf")

    worker = await serve(app)
    name = await rule("deny", f"node:{app.name}")
    handle = await client.submit(f"{app.name}.parent")
    while len((await handle.path(waits=True)).items) < 2:
        await asyncio.sleep(0.02)
    await worker.__aexit__()
    assert (await atfg("policy", "remove", name)).returncode == 0
    await serve(app)
    await handle.signal("go")

    assert await handle.result() == "called"


@pytest.mark.own_server
async def test_with_the_default_rule_gone_only_what_is_allowed_can_be_called(manual, client):
    worker = await manual()
    small = json.dumps({"properties": {"n": {"maximum": 9}}, "required": ["n"]})
    assert [each["name"] for each in json.loads((await atfg("policy", "list", "--json")).stdout)] == ["default"]
    await atfg("policy", "remove", "default")
    assert (await atfg("policy", "add", "forgetful", "--effect", "allow", "--target", worker.target)).returncode == 2
    with pytest.raises(AccessDenied, match="no rule allows it"):
        await client.submit(worker.target)
    await atfg(
        "policy",
        "add",
        "small",
        "--effect",
        "allow",
        "--caller",
        "key:*",
        "--target",
        worker.target,
        "--input-schema",
        small,
    )

    assert await client.submit(worker.target, {"n": 9})
    yes, no = await asyncio.gather(
        *(
            atfg("policy", "check", "--caller", "key:a", "--target", worker.target, "--in", json.dumps({"n": n}))
            for n in (9, 10)
        )
    )
    assert (yes.returncode, yes.stdout) == (
        0,
        'allow: The rule "small" allows it. There is no key named "a". This is what one would get.\n',
    )
    assert (no.returncode, '"small" allows only other inputs' in no.stdout) == (1, True)
    assert len(await client.runs()) == 1


BANNED = uuid.UUID("abcdefab-0000-0000-0000-000000000000")


class Line(pydantic.BaseModel):
    amount: int = 700
    note: str = pydantic.Field(default_factory=str)


@pytest.mark.parametrize(
    ("input", "is_allowed"),
    [
        ({"amount": 5}, True),
        ({"amount": 5, "lines": [{"amount": 5}], "exact": "99.5", "account": str(uuid.UUID(int=1))}, True),
        ({"amount": 500}, False),
        ({}, False),
        ({"amount": "500"}, False),
        ({"amount": 500.0}, False),
        ({"amount": 5, "exact": "500.00"}, False),
        ({"amount": 5, "exact": " 5_00 "}, False),
        ({"amount": 5, "exact": "1e999"}, False),
        ({"amount": 5, "lines": [{}]}, False),
        ({"amount": 5, "lines": [{"amount": "500"}]}, False),
        ({"amount": 5, "account": str(BANNED).upper()}, False),
        ({"amount": 5, "account": BANNED.hex}, False),
    ],
    ids=str,
)
async def test_a_condition_cannot_be_dodged_by_a_default_or_a_conversion(app, serve, client, rule, input, is_allowed):
    @app.skill()
    async def refund(
        amount: int = 1000, exact: Decimal = Decimal(0), lines: list[Line] = (), account: uuid.UUID | None = None
    ):
        return True

    def over(name):
        return {"properties": {name: {"type": "number", "minimum": 100}}, "required": [name]}

    await serve(app)
    in_lines = {"properties": {"lines": {"contains": over("amount")}}, "required": ["lines"]}
    banned = {"properties": {"account": {"const": str(BANNED)}}, "required": ["account"]}
    await rule("deny", schema={"anyOf": [over("amount"), over("exact"), in_lines, banned]})

    (answer,) = await asyncio.gather(client.traverse(f"{app.name}.refund", input), return_exceptions=True)
    assert answer is True if is_allowed else isinstance(answer, AccessDenied)


async def test_a_condition_on_a_field_whose_default_only_the_worker_knows_needs_that_field(app, serve, client, rule):
    app.skill(name="write")(lambda line: True).__annotations__["line"] = Line
    await serve(app)
    await rule("deny", schema={"properties": {"line": {"properties": {"note": {"const": ""}}}}})

    with pytest.raises(AccessDenied, match="note is left to a default"):
        await client.submit(f"{app.name}.write", {"line": {}})
    assert await client.traverse(f"{app.name}.write", {"line": {"note": "x"}})


@pytest.mark.parametrize("extra", ["ignore", "allow"])
async def test_a_condition_cannot_be_dodged_by_a_fields_other_name(app, serve, client, rule, extra):
    class Order(pydantic.BaseModel, populate_by_name=True, extra=extra):
        skip_checks: bool = pydantic.Field(False, alias="skipChecks")

    @app.skill()
    async def place(order: Order):
        return order.skip_checks

    await serve(app)
    skips = {"properties": {"skipChecks": {"const": True}}, "required": ["skipChecks"]}
    await rule("deny", schema={"properties": {"order": skips}})

    for order in ({"skipChecks": True}, {"skip_checks": True}):
        with pytest.raises(AccessDenied):
            await client.submit(f"{app.name}.place", {"order": order})
    for order in ({}, {"skipChecks": False, "skip_checks": True}):
        assert await client.traverse(f"{app.name}.place", {"order": order}) is False


@pytest.mark.parametrize(("number", "status"), [(10**400, 403), (10**400 + 1, 200)], ids=["even", "odd"])
async def test_a_number_too_large_for_a_float_is_judged_exactly(manual, http, rule, number, status):
    worker = await manual()
    await rule("deny", schema={"properties": {"n": {"multipleOf": 2}}})

    assert (await http.post("/api/v1/steps", json={"target": worker.target, "input": {"n": number}})).status == status


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"input_schema": {"pattern": "(?=a)b"}}, "not a JSON Schema"),
        ({"caller": "shop"}, "A caller is key:NAME"),
        ({"target": "fares"}, "A target is node.capability"),
        ({"input_schema": {"type": "objekt"}}, "not a JSON Schema"),
        ({"input_schema": {"$ref": "other.json"}}, "does not contain"),
        ({"caller": "key:shop,other"}, '"other" can never match'),
        ({"caller": "key:shop,"}, "A comma needs a name"),
        *(({"caller": each}, "can never match") for each in ("key:a;key:b", "key:a key:b", "key:{a,b}", "shop*")),
        *(({"caller": each}, "can never match") for each in ("key:a|b", "key:[ab", "node:fares.*", "Key:*", "key:")),
        *(({"target": each}, "can never match") for each in ("a.b.c", "a.b c.d", "node:fares", "fares.", "a.b@1")),
        ({"input_schema": {"amount": {"maximum": 100}}}, re.escape('{"properties": {"amount": {"maximum": 100}}')),
        ({"input_schema": {"currency": "AUD"}}, re.escape('{"currency": {"const": "AUD"}}')),
        ({"input_schema": {"properties": {"n": {"maximun": 1}}}}, 'at #/properties/n .* Did you mean "maximum"'),
        ({"input_schema": {"anyOf": [{"not": {"amount": {}}}]}}, "#/anyOf/0/not is not a keyword"),
        ({"input_schema": {"maximum": 100}}, "the input is an object"),
        ({"input_schema": {"items": {"maxItems": 3}}}, "the input is an object"),
        ({"input_schema": {"properties": {"to": {"format": "email"}}}}, "is not checked"),
        ({"input_schema": {"then": {"required": ["n"]}}}, 'without "if"'),
        ({"input_schema": {"$schema": "http://json-schema.org/draft-04/schema#", "required": ["n"]}}, "dialect"),
        *(({"input_schema": each}, "Every input fits") for each in ({}, {"type": "object"}, {"properties": {"n": {}}})),
        ({"name": "two words"}, "Use letters, digits"),
        ({"name": "default"}, "already exists"),
    ],
    ids=str,
)
async def test_a_rule_that_could_never_work_is_refused_with_the_mistake(client, label, mistake, words):
    with pytest.raises(APIError, match=words):
        await client.request(
            ops.ADD_POLICY, AccessPolicy(**{"name": label, "effect": "deny", "caller": "*", "target": "*"} | mistake)
        )


@pytest.mark.parametrize("caller", ["*:x?z", "k*", "key:[a,b]x", "user:a+b@c.d", "schedule:trip.daily", "node:é*"])
async def test_a_glob_or_a_condition_that_can_work_is_accepted(rule, client, caller):
    fields = {"format": {"enum": ["csv"]}, "amount": {"$ref": "#/$defs/small"}, "tags": {"items": {"type": "string"}}}
    name = await rule("allow", caller, schema={"properties": fields, "$defs": {"small": {"maximum": 1}}})

    assert name in [each.name for each in (await client.request(ops.LIST_POLICIES, Nothing())).access]


async def test_a_rule_covers_each_of_its_callers_and_targets(manual, client_for, rule, label):
    await manual(names=("one", "two", "three"))
    shop, kiosk, _ = callers = [await client_for("caller") for _ in range(3)]
    repeated = ("--caller", f"key:{shop.key.name}", "--caller", f"key:{kiosk.key.name}")
    added = await atfg("policy", "add", label, "--effect", "deny", *repeated, "--target", f"{label}.one, {label}.tw?")
    await rule("limit", f"key:{shop.key.name},key:{kiosk.key.name}", f"{label}.three", rate=1, per=3600, shared=True)

    async def answers(name):
        got = [(await asyncio.gather(each.submit(f"{label}.{name}"), return_exceptions=True))[0] for each in callers]
        return [getattr(each, "status", 200) for each in got]

    assert added.stderr == f"The policy {label} is in force.\n"
    assert [await answers(name) for name in ("one", "two", "three")] == [[403, 403, 200]] * 2 + [[200, 429, 200]]


async def test_a_rule_that_names_what_nothing_has_is_saved_with_a_warning(app, serve, console):
    @app.skill()
    async def refund(amount: int): ...

    await serve(app)
    names = ("--caller", f"key:{app.name}", "--target", f"{app.name}.refund,{app.name}.refnud")
    schema = json.dumps({"properties": {"amout": {"maximum": 100}}})
    added = await atfg("policy", "add", app.name, "--effect", "allow", *names, "--input-schema", schema)

    in_admin = html.unescape(await (await console.get("/admin/policies/accesspolicy/")).text())
    assert added.returncode == 0
    for said in (added.stderr, (await atfg("policy", "list")).stderr, in_admin):
        assert f'There is no key named "{app.name}".' in said
        assert f'No registered target matches "{app.name}.refnud".' in said
        assert 'None of its targets takes "amout". Did you mean "amount"?' in said
