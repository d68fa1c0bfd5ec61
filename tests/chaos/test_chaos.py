"""A short chaos run, and proof that its checker notices what it is there to notice."""

import itertools
import shutil

import pytest

from tests.chaos import node
from tests.chaos.load import Load
from tests.chaos.trees import tree_for
from tests.chaos.trial import Trial
from tests.support.processes import ROOT

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def source(tmp_path):
    """A copy of the product, to be damaged."""
    for name in ("atfgraph", "atfgraph_console", "nodes", "policies", "runs", "static", "templates"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name)
    return tmp_path / "source"


async def test_a_tour_of_the_faults_loses_nothing(tmp_path):
    trial = await Trial(tmp_path, seed=1, tour=True, steps=2000, faults=10, pause=0.4, lease=1).run()

    assert not trial.violations, trial.summary()
    assert trial.totals["attempts lease_lost"] > 0
    assert trial.totals["runs completed"] > 0.8 * trial.totals["runs"]


@pytest.mark.own_server
async def test_the_run_that_follows_the_load_has_its_approval_decided(client, serve):
    seed = next(seed for seed in itertools.count() if tree_for(seed, 0)["kind"] == "asking")
    load = Load(seed, [client])
    await serve(node.app)

    await load.run_one_more()

    assert [promise.status for promise in load.promises] == ["completed"]


async def test_without_fencing_the_checker_finds_stale_writes(tmp_path, source):
    (source / "runs/engine/sql/parts/lease_is_held.sql").write_text("true\n")
    options = {
        "kinds": ["strand_worker"],
        "faults": 2,
        "steps": 200,
        "pause": 0.5,
        "lease": 1,
        "patience": 5,
        "callers": 40,
    }

    trial = await Trial(tmp_path, seed=1, source=source, **options).run()

    assert "stale write" in trial.violations, trial.summary()


async def test_without_operation_keys_the_checker_finds_children_made_twice(tmp_path, source):
    with (source / "atfgraph/attempt/effect.py").open("a") as effect:
        effect.write("\nimport functools, uuid\nEffect.key = property(functools.cache(lambda _: uuid.uuid4().hex))\n")
    options = {"kinds": ["drop_reply"], "steps": 200, "pause": 0.3, "patience": 5, "callers": 40}

    trial = await Trial(tmp_path, seed=1, source=source, **options).run()

    assert "child exists twice" in trial.violations, trial.summary()
