"""`python -m benchmarks [--quick] [GROUP…]` prints one table."""

import argparse
import functools
import gc

import uvloop

from benchmarks import database, distance, features, growth, waiting, ways_in

GROUPS = {
    group.__name__: group
    for group in (
        *(ways_in.ways_in, ways_in.start_up, features.policies, features.rates, features.sessions, features.parking),
        *(waiting.intake, waiting.wakes, waiting.endings, waiting.transcripts),
        *(database.snapshot, database.servers),
        *(growth.trees, growth.backlog, growth.breadth, growth.payloads, distance.distance, growth.soak),
    )
}


async def main(names: list[str], quick: bool) -> None:
    print("| what | figure | in the same run |\n|---|--:|--:|")
    for name in names:
        gc.collect()
        async for row in GROUPS[name](quick):
            print(row, flush=True)


parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; by default all but soak")
parser.add_argument("--quick", action="store_true", help="a tenth of the largest sizes")
parser.add_argument("--minutes", type=int, default=20, help="how long soak lasts")
given = parser.parse_args()
GROUPS["soak"] = functools.partial(growth.soak, minutes=given.minutes)
if unknown := set(given.groups) - GROUPS.keys():
    parser.error(f"no such group: {', '.join(unknown)}")
uvloop.run(main(given.groups or list(GROUPS)[:-1], given.quick))
