"""`atfg policy`."""

import json
from typing import Annotated, Any, Literal

import typer

from atfgraph.cli.inputs import read_object, seconds_in
from atfgraph.cli.output import harmless, print_json, print_table, say
from atfgraph.cli.session import AsJson, perform, with_client
from atfgraph.wire import operations as ops
from atfgraph.wire import payload
from atfgraph.wire.fields import Nothing
from atfgraph.wire.policies import AccessPolicy, CheckPolicy, PolicyRequest, RatePolicy

app = typer.Typer(help="Say who may call what, and how often.", no_args_is_help=True)

Callers = Annotated[
    list[str],
    typer.Option(metavar="GLOB", help="key:NAME, node:LABEL, user:NAME or schedule:NAME. Repeat it for more."),
]
Targets = Annotated[
    list[str], typer.Option(metavar="GLOB", help="node.capability, or memory:NAME. Repeat it for more.")
]


@app.command()
def add(
    name: str,
    effect: Annotated[Literal["allow", "deny"], typer.Option()],
    caller: Callers,
    target: Targets,
    input_schema: Annotated[
        str | None, typer.Option(metavar="JSON|@FILE", help="Cover only inputs that fit it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add an access policy. Deny beats allow, and no match denies."""
    schema = None if input_schema is None else read_object(input_schema, "--input-schema")
    _added(perform(ops.ADD_POLICY, AccessPolicy(name, effect, ",".join(caller), ",".join(target), schema)), as_json)


def _period(text: str | float) -> float:
    return seconds_in(text) if isinstance(text, str) and text[-1:].isalpha() else float(text)


@app.command()
def limit(
    name: str,
    rate: Annotated[float, typer.Option(help="Calls in each period.")],
    per: Annotated[float, typer.Option(parser=_period, metavar="DURATION", help="Seconds, or such as 1m.")] = 1,
    burst: Annotated[int | None, typer.Option(help="How many may come at once; by default, the rate.")] = None,
    caller: Callers = ["*"],  # noqa: B006
    target: Targets = ["*"],  # noqa: B006
    shared: Annotated[bool, typer.Option("--shared", help="One allowance for all callers, not one each.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add a rate policy. A run over it is refused with 429, and a child waits its turn."""
    policy = RatePolicy(name, rate, per, burst, ",".join(caller), ",".join(target), shared)
    _added(perform(ops.ADD_RATE_POLICY, policy), as_json)


def _added(policy: Any, as_json: bool) -> None:
    print_json(policy) if as_json else say(f"The policy {policy.name} is in force.")
    if warning := perform(ops.LIST_POLICIES, Nothing()).warnings.get(policy.name):
        say(warning)


@app.command("list")
def list_policies(as_json: AsJson = False) -> None:
    """List access and rate policies."""
    found = perform(ops.LIST_POLICIES, Nothing())
    for warning in found.warnings.values():
        say(warning)
    if as_json:
        return print_json([*found.access, *found.rates])
    rows: list[tuple[Any, ...]] = [
        (each.name, each.effect, each.caller, each.target, each.input_schema and json.dumps(each.input_schema))
        for each in found.access
    ]
    rows += [
        (each.name, "limit", each.caller, each.target, f"{each.rate:g} in {each.per:g} s{', shared' * each.shared}")
        for each in found.rates
    ]
    return print_table(("NAME", "EFFECT", "CALLER", "TARGET", ""), rows, "No policies, so every call is denied.")


@app.command()
def remove(name: str) -> None:
    """Remove a policy. The one that a new server has, which allows everything, is named default."""
    perform(ops.REMOVE_POLICY, PolicyRequest(name))
    say(f"The policy {name} is removed.")


@app.command()
def check(
    caller: Annotated[str, typer.Option(help="Such as key:shop or node:trip.")],
    target: Annotated[str, typer.Option()],
    given: Annotated[str, typer.Option("--in", "--input", metavar="JSON|@FILE|-", help="The input.")] = "{}",
    as_json: AsJson = False,
) -> None:
    """Explain what would happen to a call, without making it. Exits with 1 if it would be refused.

    A caller that does not exist yet is judged as if it did, so that its rules can be tried first.
    """
    input = read_object(given, "--in")
    verdict = with_client(
        lambda client: client.request(
            ops.CHECK_POLICY, CheckPolicy(caller, target, payload.write(input, "input"), hypothetical=True)
        )
    )
    limits = f"Rate policies: {', '.join(verdict.rate_policies)}." if verdict.rate_policies else None
    words = ["allow:" if verdict.allowed else "deny:", verdict.reason, limits, verdict.note]
    print_json(verdict) if as_json else print(harmless(" ".join(filter(None, words))))
    raise typer.Exit(0 if verdict.allowed else 1)
