"""`make chaos`."""

import argparse
import asyncio
import functools
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.chaos.trial import Trial

parser = argparse.ArgumentParser(prog="make chaos", description="Faults go on until every target given is reached.")
parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
parser.add_argument("--steps", type=int, default=0)
parser.add_argument("--seconds", type=float, default=0)
parser.add_argument("--faults", type=int, default=0)
parser.add_argument("--kinds", type=lambda text: text.split(","), default=[], help="only these faults")
parser.add_argument("--pause", type=float, default=Trial.pause, help="mean seconds between faults")
parser.add_argument("--lease", type=float, default=Trial.lease)
options = parser.parse_args()
if not (options.steps or options.seconds or options.faults):
    options.seconds = 60

signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # So that the cluster is taken down.
folder, say = Path(tempfile.mkdtemp(prefix="atfg-chaos-")), functools.partial(print, flush=True)
say(f"Seed {options.seed}. Logs are in {folder}, and are kept if anything is found.")
trial = asyncio.run(Trial(folder, say=say, is_timed=True, **vars(options)).run())
say(trial.summary())
if trial.violations:
    sys.exit(1)
shutil.rmtree(folder)
