"""Make `backup.zip` beside this file. Run it with the Python of a checkout of commit 12631e5, which is format 1."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from atfgraph import Client
from atfgraph.testing import LocalServer

HERE = Path(__file__).absolute().parent
RUNS = {
    "parked": ("parked", {}),
    "parked in a race": ("race", {"parks": True}),
    "crashed after a race": ("race", {"parks": False}),
    "timed out": ("impatient", {}),
    "in a join": ("joins", {}),
    "in a tool loop": ("tool_loop", {}),
    "an agent": ("run", {"user_message": "Refund order 7"}),
    "in its second attempt": ("second_attempt", {}),
    "failed": ("failed", {}),
}


async def main(folder, server):
    settings = os.environ | server.environment | {"FORMAT_1": "", "PYTHONPATH": str(HERE.parent)}
    worker = subprocess.Popen([sys.executable, "-m", "atfgraph.worker", "-m", "node:app"], cwd=folder, env=settings)
    async with Client(server.url, server.api_key) as client:
        while not await client.discover("shop.parked"):
            await asyncio.sleep(0.1)
        ids = {name: (await client.submit(f"shop.{target}", input)).id for name, (target, input) in RUNS.items()}
        await asyncio.sleep(10)  # For all that can to be parked.
        worker.kill()
        ids["queued"] = (await client.submit("shop.work", {"what": "queued"})).id
    (HERE / "backup.zip").unlink(missing_ok=True)
    subprocess.run([sys.executable, "-m", "atfgraph", "backup", HERE / "backup.zip"], env=settings, check=True)
    (HERE / "runs.json").write_text(json.dumps(ids, indent=2) + "\n")


with tempfile.TemporaryDirectory() as folder, LocalServer(Path(folder, "home")) as server:
    asyncio.run(main(folder, server))
