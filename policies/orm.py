"""Use the ORM from the event loop."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from django.db import DataError, InterfaceError, OperationalError, connection

from atfgraph.errors import APIError

P = ParamSpec("P")
T = TypeVar("T")


def database_unavailable() -> APIError:
    return APIError("The server cannot use its database just now.", code="unavailable", status=503, retry_after=1)


class _Threads:
    def __init__(self, count: int, name: str) -> None:
        self._executor = ThreadPoolExecutor(count, thread_name_prefix=name)
        self.cpu_seconds = 0.0

    async def __call__(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The connection goes back to the pool at once, so that no stream or long poll holds one."""

        def call() -> T:
            began = time.thread_time()
            try:
                return function(*args, **kwargs)
            except (OperationalError, InterfaceError) as error:
                raise database_unavailable() from error
            except DataError as error:  # Such as a time whose offset is valid in JSON, and more than PostgreSQL takes.
                raise APIError(f"The request is invalid: {str(error).splitlines()[0]}.") from None
            finally:
                connection.close()
                self.cpu_seconds += time.thread_time() - began

        return await asyncio.get_running_loop().run_in_executor(self._executor, call)


# Apart, so that slow pages cannot hold up operations. Together they are fewer than the pool's connections.
in_thread = _Threads(4, "orm")
on_page_thread = _Threads(4, "page")
