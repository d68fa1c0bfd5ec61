"""Decide which tools a key has, and what each is called."""

import hashlib
from collections import Counter

from atfgraph.ai.tools import LONGEST_NAME, function_name, one_version_each
from atfgraph.mcp.caller import Caller
from atfgraph.transport.channel import all_items
from atfgraph.wire import operations as ops
from atfgraph.wire.access import Greeting
from atfgraph.wire.nodes import Capability, ListCapabilities


async def tools_of(caller: Caller) -> dict[str, Capability]:
    """Return each target at the version that a call would reach, under its tool's name."""
    if (await caller.channel.request(ops.HELLO, Greeting())).role not in ops.SUBMIT.roles:
        return {}
    request = ListCapabilities(pattern=caller.pattern, permitted=True)
    chosen = one_version_each(await all_items(caller.channel, ops.LIST_CAPABILITIES, request))
    # MCP allows a dot in a name, but clients pass the name on to a model.
    uses = Counter(function_name(each.target) for each in chosen)
    return {_name(each.target, is_shared=uses[function_name(each.target)] > 1): each for each in chosen}


def _name(target: str, *, is_shared: bool) -> str:
    name = function_name(target)
    if not is_shared and len(name) <= LONGEST_NAME:
        return name
    return f"{name[: LONGEST_NAME - 9]}_{hashlib.sha256(target.encode()).hexdigest()[:8]}"
