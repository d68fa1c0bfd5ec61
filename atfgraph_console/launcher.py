"""Take a server from an empty data folder to ready, and leave nothing behind when it stops."""

import contextlib
import errno
import fcntl
import os
import signal
import socket
import sys
import threading
from typing import IO, TYPE_CHECKING

from atfgraph.home import Home
from atfgraph_console.database.opening import URL_VARIABLE, database, wait_for_database
from atfgraph_console.environment import origin
from atfgraph_console.folder import lasting_secret, open_private, prepared_home, take_lock
from atfgraph_console.problems import StartupError, patiently

if TYPE_CHECKING:
    from atfgraph_console.database.embedded import Embedded

_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def launch(host: str, port: int, *, sweep: bool, attached: bool) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: sys.exit(0))
    if attached:
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    host = "127.0.0.1" if host == "localhost" else host
    with contextlib.ExitStack() as stack:
        if not os.environ.get(URL_VARIABLE):  # With an outside database, the disk may be read-only.
            home = prepared_home()
            busy = f"Another server is using the data folder {home.path}; stop it, or set ATFGRAPH_HOME to another."
            stack.enter_context(take_lock(home.path / "server.lock", busy))
        port = _free_port(host, port)
        name = _EVERYWHERE.get(host, host)
        name = f"[{name}]" if ":" in name else name
        hosts = [os.environ.get("ATFGRAPH_ALLOWED_HOSTS", ""), name, socket.gethostname() * (host in _EVERYWHERE)]
        os.environ["ATFGRAPH_ALLOWED_HOSTS"] = ",".join(hosts)
        use_lasting_secret_key()
        embedded = stack.enter_context(database(may_share=False))
        _serve(embedded, host, port, f"http://{name}:{port}", sweep=sweep, attached=attached)


def use_lasting_secret_key() -> None:
    """So that a restart signs nobody out."""
    if not os.environ.get("ATFGRAPH_SECRET_KEY"):
        os.environ["ATFGRAPH_SECRET_KEY"] = lasting_secret(prepared_home().path / "secret.key")


def _stop_with_parent() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _free_port(host: str, port: int) -> int:
    def bind() -> int:
        try:
            with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((host, port))
                return int(probe.getsockname()[1])
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise
            raise StartupError(f"The server cannot listen on {host}:{port} ({error.strerror}).") from None

    return patiently(
        bind,
        OSError,
        lambda _: f"Port {port} on {host} is already in use; stop what holds it, or choose another with --port.",
    )


def _serve(embedded: "Embedded | None", host: str, port: int, url: str, *, sweep: bool, attached: bool) -> None:
    # Imported while the database starts, and the first of them before anything can choose another event loop.
    from atfgraph_console import web  # isort: skip
    from atfgraph_console import preparation
    from atfgraph_console.database.schema import migrate

    wait_for_database(embedded)
    migrate()
    address: IO[str] | None = None
    link = None
    if embedded:
        home = Home()
        link = preparation.admit_local_admin(home)
        address = open_private(home.address_file, "w")
        print(url, end="", file=address, flush=True)
    elif not (attached or preparation.has_keys()):
        print("There is no API key yet. With the same settings, run: atfg manage createkey NAME", flush=True)

    def listening() -> None:
        if address:
            fcntl.flock(address, fcntl.LOCK_EX)
        if not attached:
            print(f"atfgraph is ready at {url}", flush=True)
            print(f"Console: {origin('ATFGRAPH_PUBLIC_URL') or url}{link or '/runs/'}", flush=True)

    def stopping() -> None:
        if address:  # Before the port is given up: from then on, a stranger could be the one listening there.
            address.close()

    web.serve(
        host,
        port,
        sweep=sweep,
        listening=listening,
        stopping=stopping,
        must_stop=lambda: bool(embedded and embedded.has_stopped),
    )
    if embedded and embedded.has_stopped:
        raise StartupError(embedded.last_words())
