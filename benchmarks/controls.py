"""Measure what the controls and built-in guardrails cost. Exits with 1 if a target is missed."""

import asyncio
import copy
import json
import platform
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from atfgraph.controls import RateLimiter, RateLimitPolicy, ResultCache
from atfgraph.guardrails import Guardrail, allowed_values, deny_patterns, json_schema, max_chars, require_keys

TARGET_MICROSECONDS = 10
SIZES_MIB = (1, 2, 4, 8)
# From the smallest size to the largest, linear work keeps its cost per byte and quadratic work multiplies it by 8.
TARGET_GROWTH = 2
QUOTE = {"origin": "BNE", "destination": "SYD", "price": 189.5, "nights": 2, "fares": ["saver", "flex"]}


async def median_seconds(call: Callable[[], Awaitable[object]], calls: int, rounds: int) -> float:
    timings = []
    for _ in range(rounds):
        started_at = time.perf_counter()
        for _ in range(calls):
            await call()
        timings.append((time.perf_counter() - started_at) / calls)
    return statistics.median(timings)


async def measure_controls() -> bool:
    limiter = RateLimiter(policies={"node:": RateLimitPolicy(rate=1e9, concurrency=8)})
    semaphore = asyncio.Semaphore(8)
    cache = ResultCache()
    key = ("price", "BNE", "SYD", 2)
    plain = {key: QUOTE}

    async def limiter_pass() -> None:
        async with limiter.limit("node:quoter", timeout=5.0):
            pass

    async def semaphore_pass() -> None:
        async with semaphore:
            pass

    async def cache_hit() -> object:
        return await cache.get_or_compute(key, QUOTE.copy)

    async def dict_hit() -> object:
        return copy.deepcopy(plain[key])

    print(f"Microseconds a call (target: under {TARGET_MICROSECONDS})")
    met = True
    for name, call, peer_name, peer in [
        ("RateLimiter pass", limiter_pass, "asyncio.Semaphore", semaphore_pass),
        ("ResultCache hit", cache_hit, "dict and deepcopy", dict_hit),
    ]:
        ours, theirs = [await median_seconds(each, calls=20_000, rounds=9) * 1e6 for each in (call, peer)]
        print(f"  {name:<18}{ours:6.2f}    {peer_name:<19}{theirs:6.2f}")
        met &= ours < TARGET_MICROSECONDS
    return met


def payload(mebibytes: int) -> dict[str, Any]:
    def row(number: int) -> dict[str, Any]:
        return {"id": 1_000_000 + number, "note": "Window seat, one checked bag, no meal. " * 4}

    count = mebibytes * 2**20 // len(json.dumps(row(0)) + ", ")
    rows = [row(number) for number in range(count)]
    return {"lang": "en", "rows": rows[: count // 2], "by_id": {str(each["id"]): each for each in rows[count // 2 :]}}


async def run_check(guardrail: Guardrail, value: object) -> None:
    if reason := guardrail.check(value):
        raise RuntimeError(f"{guardrail.name} refused the payload, so it may not have read all of it: {reason}")


async def measure_guardrails() -> bool:
    row_schema = {"required": ["id"], "properties": {"id": {"type": "integer"}, "note": {"type": "string"}}}
    by_id_schema = {"allOf": [{"patternProperties": {"^[0-9]+$": row_schema}}], "unevaluatedProperties": False}
    payloads = [payload(size) for size in SIZES_MIB]
    print(f"Milliseconds a check (target: the cost per byte grows less than {TARGET_GROWTH} times)")
    print(" " * 18 + "".join(f"{size:>5} MiB" for size in SIZES_MIB) + "   growth")
    met = True
    for guardrail in [
        deny_patterns("deny_patterns", [r"\b\d{13,19}\b", "(?i)password"]),
        max_chars("max_chars", 2**24),
        require_keys("require_keys", ["lang", "rows"]),
        allowed_values("allowed_values", "lang", ["en", "fr"]),
        json_schema("json_schema", {"properties": {"rows": {"uniqueItems": True, "items": row_schema}}}),
        json_schema("  unevaluated", {"properties": {"by_id": by_id_schema}}),
    ]:
        seconds = [await median_seconds(partial(run_check, guardrail, value), calls=1, rounds=3) for value in payloads]
        growth = (seconds[-1] / SIZES_MIB[-1]) / (seconds[0] / SIZES_MIB[0])
        print(f"  {guardrail.name:<16}" + "".join(f"{each * 1e3:9.3f}" for each in seconds) + f"{growth:9.2f}")
        met &= growth < TARGET_GROWTH
    return met


async def main() -> int:
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    met = all([await measure_controls(), await measure_guardrails()])
    print("Every target is met." if met else "A target is missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
