"""`python -m tests.replay [PROGRAMS]` crashes generated handlers, and prints what their replays came to."""

import argparse
import sys

from tests.replay.crashes import tally

parser = argparse.ArgumentParser(prog="python -m tests.replay")
parser.add_argument("programs", type=int, nargs="?", default=2000, help="half of each kind")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--unordered", action="store_true", help="with the scheduler's ordering removed, which must fail")
given = parser.parse_args()

is_right = True
for start, io_races in enumerate((False, True), given.first):
    seeds = range(start, given.first + given.programs, 2)
    counts, examples = tally(seeds, io_races=io_races, is_ordered=not given.unordered)
    print("Races that plain I/O may decide:" if io_races else "Races among recorded inputs:", flush=True)
    for verdict, count in counts.most_common():
        example = "" if verdict == "same" else f", as for the seeds {sorted(set(examples[verdict]))}"
        print(f"  {verdict}: {count:,} replays ({count / counts.total():.3%}){example}", flush=True)
    is_right &= counts.keys() <= ({"same", "loud", "silent"} if io_races else {"same"})
sys.exit(not is_right)
