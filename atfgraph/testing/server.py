"""A real server of a test's own."""

import contextlib
import itertools
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from atfgraph.errors import ServerUnavailable
from atfgraph.home import Home

_START_SECONDS = 300  # The first start on a machine downloads PostgreSQL.
# Below those that the system hands out, so that no socket gets one while its server is starting or restarting.
_PORTS = range(20_000, 32_000)
_ports = itertools.islice(itertools.cycle(_PORTS), secrets.randbelow(len(_PORTS)), None)


def free_port() -> int:
    for port in itertools.islice(_ports, len(_PORTS)):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise ServerUnavailable(f"No port from {_PORTS[0]} to {_PORTS[-1]} can be listened on.")


class LocalServer:
    """Runs `atfg server` on a free port, with its data in `folder`. `settings` are ATFGRAPH_… variables."""

    def __init__(self, folder: Path, settings: Mapping[str, object] | None = None) -> None:
        self.home = Home(folder)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = {name: str(value) for name, value in (settings or {}).items()}
        self.log_file = folder / "server.log"
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def api_key(self) -> str:
        return self.home.key_file.read_text()

    @property
    def environment(self) -> dict[str, str]:
        """What a client, worker or command needs in order to find this server."""
        return {"ATFGRAPH_HOME": str(self.home.path), "ATFGRAPH_SERVER": self.url}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, *arguments: str) -> None:
        # A developer's own settings, such as an outside database, must not reach a test's server.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("ATFGRAPH_") or name == "ATFGRAPH_CACHE"
        }
        command = [sys.executable, "-P", "-m", "atfgraph_console", "--host", "127.0.0.1", "--port", str(self.port)]
        self.home.path.mkdir(parents=True, exist_ok=True)
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, "--attached", *arguments],
                env=inherited | self.environment | self.settings,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_up():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop(signal.SIGKILL)
                raise ServerUnavailable(f"The server did not start: {self.log_file.read_text()[-2000:]}")
            time.sleep(0.02)

    def stop(self, signal_number: int = signal.SIGTERM) -> None:
        if self.process:
            with self.process:
                self.process.send_signal(signal_number)
            self.process = None

    def _is_up(self) -> bool:
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=10) as probe:
                probe.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                return b" 200 " in probe.recv(64)
        except OSError:
            return False
