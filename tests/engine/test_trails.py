"""A subtree with more events than one trail lists."""

import pytest

from runs.engine import trails
from runs.engine.service import Service


@pytest.mark.django_db
async def test_pages_go_on_from_one_trail_to_the_next_and_behind_a_trimmed_one(manual, client, monkeypatch):
    monkeypatch.setattr(trails, "_MOST_ENTRIES", 4)
    worker, service = await manual(), Service(is_serving=False)
    handle = await client.submit(worker.target)
    task, step = await worker.claim(), await handle.get()

    async def read(after):
        positions, more = [], True
        while more:
            rows, more = await service.trails.read(step, positions[-1] if positions else after, 3, 0)
            positions += [row.position for row in rows]
        return positions

    try:
        followed = await read(0)
        for n in range(10):
            await worker.child(task, str(n))
            await worker.progress(task, n)
            followed += await read(followed[-1])

        assert followed == await read(0) == [event.cursor for event in await handle.event_log(subtree=True)]
    finally:
        await service.close()
