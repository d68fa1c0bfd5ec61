"""atfgraph in the peer harness: the public SDK against `atfg server` with its default settings and authentication on.

Run as a script, this file is the worker.
"""

import asyncio
import os
import subprocess
import sys
from collections.abc import Awaitable, Sequence
from typing import Any

from peerbench.adapter import Adapter
from peerbench.handlers import LEAVES, PARENTS
from peerbench.host import Host

import atfgraph

# The peers' workers take any number of handlers at once, so this one gets as many permits as the widest fan-out.
app = atfgraph.Agent("bench", capacity=1000)


class Children:
    def call(self, name: str, input: Any) -> Awaitable[Any]:
        return app.traverse(name, value=input)

    def record(self, name: str, input: Any) -> Awaitable[Any]:
        return app.once(name, LEAVES[name], input)

    async def gather(self, name: str, inputs: Sequence[Any]) -> list[Any]:
        return await asyncio.gather(*(self.call(name, each) for each in inputs))


def serve(name: str) -> None:
    @app.skill(name=name)
    async def handler(value: Any) -> Any:
        return await (LEAVES[name](value) if name in LEAVES else PARENTS[name](Children(), value))


class Peer(Adapter):
    name = "atfgraph"

    def install(self) -> str:
        """The harness has no network, so PostgreSQL is downloaded here."""
        fetch = "from atfgraph_console.database.binaries import programs_for; print(programs_for(None))"
        programs = subprocess.check_output([sys.executable, "-c", fetch], text=True).strip()
        postgres = subprocess.check_output([f"{programs}/postgres", "--version"], text=True).split()[2]
        return f"atfgraph {atfgraph.__version__}, PostgreSQL {postgres}"

    async def start(self, host: Host) -> None:
        port = host.free_port()
        os.environ.update(ATFGRAPH_HOME=str(host.data / "home"), ATFGRAPH_SERVER=f"http://127.0.0.1:{port}")
        self._client = atfgraph.Client()
        host.spawn("server", sys.executable, "-m", "atfgraph", "server", "--port", port)
        await host.listening(port)
        host.spawn("worker", sys.executable, __file__)
        await host.until(lambda: self.run("noop", 0))

    async def run(self, name: str, input: Any) -> Any:
        return await self._client.traverse(f"bench.{name}", {"value": input})

    async def stop(self) -> None:
        await self._client.close()


if __name__ == "__main__":
    for handler_name in (*LEAVES, *PARENTS):
        serve(handler_name)
    app.run()
