"""Run daphne, and beside it Celery beat, until a signal."""

import asyncio
import contextlib
import gc
import signal
import socket
from collections.abc import Callable
from typing import Any

import uvloop

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())  # daphne makes its loop as it is imported.

from daphne import http_protocol  # noqa: E402
from daphne.server import Server, twisted_loop  # noqa: E402
from django.conf import settings  # noqa: E402
from twisted.internet import reactor, tcp  # noqa: E402

from atfgraph.errors import APIError  # noqa: E402
from atfgraph_console.asgi import application  # noqa: E402
from atfgraph_console.beat import BeatThread  # noqa: E402
from atfgraph_console.bodies import BoundedRequest  # noqa: E402
from atfgraph_console.heap import keep_freed_buffers  # noqa: E402
from atfgraph_console.problems import StartupError  # noqa: E402
from atfgraph_console.warming import warm_pages  # noqa: E402
from runs.engine.service import serving, stop_serving  # noqa: E402


class _Daphne(Server):  # type: ignore[misc]
    def listen_success(self, port: Any) -> None:
        # Accepted sockets inherit it. Without it, each piece of a stream waits for the last to be acknowledged.
        port.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def listen_error(self, failure: Any) -> None:
        self.failure = failure.getErrorMessage()
        self.stop()

    def kill_all_applications(self) -> Any:
        # daphne expects every connection to have one, which those that it has already tidied do not.
        self.connections: dict[Any, Any] = {
            key: each for key, each in self.connections.items() if "application_instance" in each
        }
        return super().kill_all_applications()


def serve(
    host: str,
    port: int,
    *,
    sweep: bool,
    listening: Callable[[], None],
    stopping: Callable[[], None],
    must_stop: Callable[[], bool],
) -> None:
    async def watch() -> None:
        with contextlib.suppress(APIError):
            await serving()
        if sweep:
            beat.start()
        await asyncio.to_thread(warm_pages)
        while not must_stop():
            await asyncio.sleep(0.5)
        server.stop()

    def ready() -> None:
        # Twisted leaves the launcher's SIGINT handler in place, and would swallow the SystemExit that it raises.
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, reactor.sigTerm)
        listening()
        tasks.append(twisted_loop.create_task(watch()))

    tasks: list[asyncio.Task[None]] = []
    beat = BeatThread()
    http_protocol.WebRequest = BoundedRequest  # daphne has no setting for the class, nor for the size.
    tcp.Server.bufferSize = tcp.Server.SEND_LIMIT = 1 << 19  # Fewer turns of the loop for a large payload.
    interface = host.replace(":", r"\:")
    server = _Daphne(
        application,
        endpoints=[f"tcp:port={port}:interface={interface}:backlog=1024"],
        ready_callable=ready,
        websocket_timeout=-1,
        websocket_max_message_size=settings.LIMITS.message_bytes,
        websocket_max_frame_size=settings.LIMITS.message_bytes,
        server_name="atfgraph",
    )
    reactor.addSystemEventTrigger("before", "shutdown", stopping)  # type: ignore[arg-type]
    # What has been imported is here to stay, so the collector need not walk it while requests wait.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    keep_freed_buffers()
    server.run()
    for task in tasks:
        task.cancel()
    twisted_loop.run_until_complete(stop_serving())
    beat.stop()
    if server.abort_start:
        raise StartupError(f"The server cannot listen on {host}:{port} ({server.failure}).")
