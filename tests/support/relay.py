"""A loopback TCP relay that can lose, delay and refuse what passes through it."""

import asyncio
import contextlib


class Relay:
    def __init__(self, port):
        self.target_port = port
        self.connections = 0
        self.refuses_upgrades = False
        self.answer = None  # What it says by itself to each request that holds `answered`, instead of passing it on.
        self.answered, self.answers = b" HTTP/1.1", 0
        self.flowing = asyncio.Event()
        self.flowing.set()
        self.dropped = 0
        self._drop = None
        self._hung, self._answers_one_in = set(), 1
        self._writers = set()
        self._tasks = set()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self.cut()
        for task in self._tasks:
            task.cancel()

    def drop_reply(self, containing):
        """Lose the next reply that holds these bytes, and its connection with it."""
        self._drop = containing

    def hang(self, *, but_one_in):
        """Pass nothing more on open connections, nor on most new ones, as a proxy does whose servers mostly hang."""
        self._hung |= self._writers
        self._answers_one_in = but_one_in

    def cut(self, *, cleanly=False):
        for writer in self._writers:
            writer.close() if cleanly else writer.transport.abort()

    async def _connect(self, reader, writer):
        self.connections += 1
        self._tasks.add(asyncio.current_task())
        writers = {writer}
        if self.connections % self._answers_one_in:
            self._hung.add(writer)
        with contextlib.suppress(OSError, asyncio.CancelledError):
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self.target_port)
            writers.add(server_writer)
            self._writers |= writers
            await asyncio.gather(self._pump(reader, server_writer, writer), self._pump(server_reader, writer, None))
        self._writers -= writers
        for each in writers:
            each.close()

    async def _pump(self, reader, writer, client):
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                await self.flowing.wait()
                if client in self._hung:
                    continue
                if client and self.answer and self.answered in data:
                    self.answers += 1
                    client.write(self.answer)
                    break
                if client and self.refuses_upgrades and b"upgrade: websocket" in data.lower():
                    client.write(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")
                    continue
                if not client and self._drop and self._drop in data:
                    self._drop = None
                    self.dropped += 1
                    break
                writer.write(data)
                await writer.drain()
        await self.flowing.wait()
        writer.close()
