"""pytest fixtures that run a test's nodes against a real server. Installing atfgraph makes them available."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from atfgraph import Agent, Client
    from atfgraph.testing import LocalServer


@pytest.fixture(scope="session")
def atfgraph_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator["LocalServer"]:
    """A server with a database of its own, for the whole test session."""
    from atfgraph.testing import LocalServer

    with LocalServer(tmp_path_factory.mktemp("atfgraph")) as server:
        yield server


@pytest.fixture
def atfgraph_serve(
    atfgraph_server: "LocalServer", monkeypatch: pytest.MonkeyPatch
) -> Callable[..., contextlib.AbstractAsyncContextManager["Client"]]:
    """`async with atfgraph_serve(app, other_app) as client:` serves the agents in this process."""
    from atfgraph import Client
    from atfgraph.worker import Worker

    monkeypatch.delenv("ATFGRAPH_API_KEY", raising=False)
    for name, value in atfgraph_server.environment.items():
        monkeypatch.setenv(name, value)

    @contextlib.asynccontextmanager
    async def serve(*agents: "Agent", **options: Any) -> AsyncIterator["Client"]:
        async with contextlib.AsyncExitStack() as stack:
            client = await stack.enter_async_context(Client())
            for member in dict.fromkeys(member for agent in agents for member in agent.team()):
                await stack.enter_async_context(Worker(member, endpoint=client.endpoint, grace_seconds=0, **options))
            try:
                yield client
            finally:  # What a test leaves unfinished, as a failing one will, must not run in the next.
                for run in await client.runs(limit=None):
                    if not run.is_finished:
                        await client.handle(run.id).cancel()

    return serve
