"""`atfg dev`."""

import os
import signal
import sys

import pytest

from atfgraph import Client
from atfgraph.home import Home
from atfgraph.testing.server import free_port
from tests.support.processes import ATFG, atfg
from tests.support.waiting import until, until_status


async def test_it_starts_a_server_and_follows_each_save_through_a_syntax_error(
    processes, tmp_path_factory, monkeypatch
):
    url = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("ATFGRAPH_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("ATFGRAPH_SERVER", url)
    words = processes.folder / "words.py"
    words.write_text("WORD = 'one'")
    processes.module("desk", "import words\napp.skill(name='say')(lambda: words.WORD)")
    dev = processes.start(ATFG, "dev", "desk.py", PYTHONDONTWRITEBYTECODE="")

    async def said(start):
        await until(lambda: dev.output().count("Serving desk") == start, f"start {start} of the worker", 90)
        async with Client() as client:
            return await client.traverse("desk.say")

    assert await said(1) == "one"
    assert f"Console: {url}/sign-in/" in dev.output()

    saved = words.stat()
    words.write_text("WORD = 'one")
    await until(lambda: "Save a file to start it again" in dev.output(), "the worker to fail")
    assert "SyntaxError" in dev.output()

    words.write_text("WORD = 'two'")
    os.utime(words, ns=(saved.st_atime_ns, saved.st_mtime_ns))  # As when both saves fall in one second.
    assert await said(2) == "two"

    dev.send_signal(signal.SIGINT)
    await until(lambda: dev.poll() is not None, "it to stop")
    assert dev.returncode == 0
    assert not Home().is_listening(url)


async def test_it_uses_a_server_that_is_up_and_its_workers_do_not_outlive_it(processes, label, client, served):
    module = processes.module(label, "@app.skill()\nasync def work():\n    await gate('never')")
    dev = processes.start(ATFG, "dev", module)
    await served(f"{label}.work")
    handle = await client.submit(f"{label}.work")
    await until_status(handle, "running")

    processes.module(label, "@app.skill()\nasync def work():\n    return 'mended'")
    assert await handle.result(timeout=30) == "mended"

    async def has_left():
        return not (await client.discover(f"{label}.work"))[0].live_workers

    dev.kill()
    await until(has_left, "the worker to leave")


SLOW_TO_WATCH = """
import pathlib, time, watchfiles, atfgraph.cli
watch = watchfiles.awatch

def slowly(*folders, **options):
    while not pathlib.Path("watch").exists():
        time.sleep(0.02)
    return watch(*folders, **options)

watchfiles.awatch = slowly
atfgraph.cli.main()
"""


async def test_workers_start_before_the_watch_does_and_a_save_in_between_is_not_missed(
    processes, label, client, served
):
    module = processes.module(label, "app.skill(name='old')(lambda: 1)")
    processes.start(sys.executable, "-c", SLOW_TO_WATCH, "dev", module)
    await served(f"{label}.old")

    processes.module(label, "app.skill(name='new')(lambda: 2)")
    (processes.folder / "watch").touch()

    await served(f"{label}.new")


async def test_a_file_that_is_not_there_is_wrong_usage():
    done = await atfg("dev", "absent.py")

    assert done.returncode == 2
    assert "absent.py" in done.stderr


@pytest.mark.parametrize(
    ("file", "package_file", "module"),
    [
        ("src/shop/api/till.py", "__init__.py", "..rates"),
        ("src/shop/api/till.py", "__init__.py", "shop.rates"),
        ("src/shop/api/__init__.py", "__init__.py", "..rates"),
        ("shop/api/till.py", "README", "..rates"),
        ("shop/api/till.py", "README", "shop.rates"),
    ],
)
async def test_it_serves_a_file_in_a_package_and_follows_the_rest_of_it(
    processes, label, client, served, file, package_file, module
):
    till = processes.folder / file
    till.parent.mkdir(parents=True)
    for folder in till.parents[:2]:
        (folder / package_file).touch()
    (rates := till.parents[1] / "rates.py").write_text("NAME = 'old'")
    processes.module(label, f"from {module} import NAME\napp.skill(name=NAME)(lambda: NAME)")
    (processes.folder / f"{label}.py").replace(till)
    processes.start(ATFG, "dev", file)
    await served(f"{label}.old")

    rates.write_text("NAME = 'new'")

    await served(f"{label}.new")
    assert await client.traverse(f"{label}.new") == "new"


WRITES_PYTHON = """
    import importlib, pathlib, subprocess

    @app.skill()
    async def solve():
        for name in ("own", "by_a_tool"):
            for answer in (41, 42) if name == "own" else (42,):
                if name == "own":
                    pathlib.Path("own.py").write_text(f"ANSWER = {answer}")
                else:
                    subprocess.run(f"echo 'ANSWER = {answer}' | tee by_a_tool.py unread.py", shell=True)
                importlib.invalidate_caches()
                importlib.import_module(name)
        mark("written")
        await gate("seen")
        return current_context().attempt
"""


async def test_python_that_a_handler_writes_restarts_nothing(processes, label, client, served):
    module = processes.module(label, WRITES_PYTHON)
    witness = processes.module(f"{label}w", "app.skill(name='old')(lambda: 1)")
    dev = processes.start(ATFG, "dev", module, witness)
    await served(f"{label}.solve")
    await served(f"{label}w.old")
    handle = await client.submit(f"{label}.solve")
    await until(processes.marks, "the handler to write")

    processes.module(f"{label}w", "app.skill(name='new')(lambda: 2)")
    await served(f"{label}w.new")  # So the earlier changes have been seen too.
    processes.open_gate("seen")

    assert await handle.result(timeout=30) == 1
    assert dev.output().count("Restarting") == 1
