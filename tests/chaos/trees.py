"""Generate call trees from a seed, and work out what each must come to."""

import random

FALLBACK = 7  # What a parent counts a failed child as.
CONCURRENCY = 3  # Of the steps whose kind is `limited`.
LARGE_BYTES = 40_000

_LEAVES = {
    "plain": 700,
    "noisy": 90,  # Logs events, uses `once` and adds to the run's memory.
    "slow": 30,  # Is likely to be in mid-step when a fault comes.
    "flaky": 25,
    "doomed": 25,
    "limited": 10,
    "large": 4,
    "napping": 12,
    "parking": 3,
    "listening": 8,
    "asking": 2,
}
_PARENTS = {"gather": 40, "chain": 10, "join": 15, "race": 6, "detach": 10, "twins": 6, "retry": 8, "cancel": 5}
_PARENTS |= {"rivals": 8, "impatient": 5}  # These race by asyncio's own means, and then act on who won.


def tree_for(seed, number):
    chance = random.Random(f"{seed}/{number}")

    def pick(weights):
        return chance.choices(list(weights), list(weights.values()))[0]

    def grow(name, levels, may_fail):
        tree = {"name": name, "n": chance.randrange(1000)}
        if levels == 0 or chance.random() < 0.1:
            kind = pick(_LEAVES)
            return tree | {"kind": "plain" if kind == "doomed" and not may_fail else kind}
        kind = pick(_PARENTS)
        if kind == "race":  # Equal in value, so that the winner does not matter.
            racers = enumerate(chance.choices(["plain", "slow", "napping"], k=3))
            children = [{"name": f"{name}.{place}", "n": tree["n"], "kind": each} for place, each in racers]
        elif kind == "twins":
            children = [{"name": f"{name}.0", "n": tree["n"], "kind": "noisy"}] * 2
        elif kind == "cancel":
            children = [{"name": f"{name}.0", "n": 0, "kind": "endless"}]
        else:
            count = chance.randint(1, 3) if kind == "chain" else chance.randint(2, 12 if levels == 1 else 4)
            children = [grow(f"{name}.{place}", levels - 1, kind != "join") for place in range(count)]
        return tree | {"kind": kind, "children": children}

    return grow("0", chance.choice([1, 2, 2, 3]), may_fail=False)


def walk(tree):
    yield tree
    for child in tree.get("children", ()):
        yield from walk(child)


def combine(tree, values):
    """Sensitive to order, so that results handed to the wrong call are noticed."""
    return (tree["n"] + sum(place * value for place, value in enumerate(values, 2))) % 1_000_003


def value_of(tree):
    if tree["kind"] in ("doomed", "endless"):
        return FALLBACK
    values = [value_of(child) for child in tree.get("children", ())]
    return combine(tree, values[:1] if tree["kind"] == "race" else values)
