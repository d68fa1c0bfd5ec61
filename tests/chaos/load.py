"""Keep the cluster busy as its callers would: submit, signal, approve, cancel and wait."""

import asyncio
import contextlib
import random

from atfgraph import AtfgraphError, ConflictError, TraversalCancelled
from tests.chaos.ledger import Promise
from tests.chaos.trees import tree_for, walk


class Load:
    def __init__(self, seed, clients):
        self.seed, self.clients = seed, clients
        self.promises = []
        self.steps = 0  # In the trees of completed runs.
        self.is_open = True

    async def run(self, callers):
        """Ends once `is_open` is false and every run has been answered."""
        async with self._approving():
            await asyncio.gather(*map(self._call, range(callers)))

    async def run_one_more(self):
        async with self._approving():
            await self.follow(self.clients[0], await self.submit(self.clients[0]))

    @contextlib.asynccontextmanager
    async def _approving(self):
        """Any tree may ask for an approval. In a group, so that an approver's failure is not taken for a stuck run."""
        async with asyncio.TaskGroup() as tasks:
            approver = tasks.create_task(self._approve())
            yield
            approver.cancel()

    async def _call(self, caller):
        chance = random.Random(f"{self.seed}/caller/{caller}")
        while self.is_open:
            client = chance.choice(self.clients)
            session = f"s{len(self.promises)}" if chance.random() < 0.05 else None
            # Each turn is acknowledged before the next is sent, so their order is known.
            promises = [await self.submit(client, session) for _ in range(3 if session else 1)]
            await asyncio.gather(*(self.follow(chance.choice(self.clients), each) for each in promises))

    async def submit(self, client, session=None):
        self.promises.append(promise := Promise(len(self.promises), session))
        tree = tree_for(self.seed, promise.number)
        with _noting_surprises(promise):
            handle = await client.submit("chaos.root", {"tree": tree, "number": promise.number}, session_id=session)
            promise.id = handle.id
        return promise

    async def follow(self, client, promise):
        if promise.id is None:
            return
        chance, handle = random.Random(f"{self.seed}/run/{promise.number}"), client.handle(promise.id)
        nodes = list(walk(tree_for(self.seed, promise.number)))
        with _noting_surprises(promise):
            if chance.random() < 0.06:
                await asyncio.sleep(chance.random() * 0.7)
                promise.was_cancelled = True
                promise.status = (await handle.cancel()).status
                return
            if listening := [node for node in nodes if node["kind"] == "listening"]:
                await asyncio.sleep(chance.choice([0, 0, 0.3, 2]))  # Before the wait, during it, or once it is parked.
                await asyncio.gather(*(handle.signal(node["name"], node["n"]) for node in listening))
            try:
                promise.result, promise.status = await handle.result(), "completed"
                self.steps += len(nodes)
            except TraversalCancelled:
                promise.status = "cancelled"

    async def _approve(self):
        client = self.clients[0]

        async def approve(approval):
            with contextlib.suppress(ConflictError):  # Its run has been cancelled.
                await client.decide(approval.id, True, str(approval.data))

        while True:
            await asyncio.gather(*map(approve, await client.approvals()))
            await asyncio.sleep(0.5)


@contextlib.contextmanager
def _noting_surprises(promise):
    try:
        yield
    except AtfgraphError as error:
        promise.surprise = f"{type(error).__name__}: {error}"
