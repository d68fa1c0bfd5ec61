"""Starting and stopping `atfg server`."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import sys
import threading
import urllib.request
from pathlib import Path

import pytest

from atfgraph.testing.server import free_port
from atfgraph_console.database import binaries
from atfgraph_console.problems import StartupError
from tests.support.processes import ATFG, ROOT, atfg, run
from tests.support.server import Server, is_alive
from tests.support.waiting import until


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -9)])
async def test_nothing_is_left_running_however_the_server_is_stopped(processes, tmp_path, signal_number, status):
    (tmp_path / "celery.py").write_text("raise SystemExit('the user\\'s own module was imported')")
    home = Server(tmp_path / "a data folder")
    process = processes.start(ATFG, "server", "--port", home.port, **home.environment)
    await until(lambda: "Console" in process.output(), "the server", 120)
    postgres, sockets = home.postgres_pid, Path(home.value("SHOW unix_socket_directories"))

    assert urllib.request.urlopen(f"{home.url}/health").status == 200
    assert home.sql("SELECT current_setting('fsync'), current_setting('listen_addresses')") == [("on", "")]
    assert home.api_key not in process.output()
    process.send_signal(signal_number)
    assert await asyncio.to_thread(process.wait, 20) == status
    await until(lambda: not is_alive(postgres) and not sockets.exists(), "PostgreSQL to go")
    assert "Traceback" not in process.output()


async def test_ctrl_c_stops_a_server_that_is_busy_reading(processes, tmp_path):
    """Twisted logs and drops whatever is raised while it reads, so a signal's handler must not raise."""
    home = Server(tmp_path / "home")
    process = processes.start(ATFG, "server", "--port", home.port, **home.environment)
    await until(lambda: "Console" in process.output(), "the server", 120)
    request, is_busy = (
        b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\nTransfer-Encoding: chunked\r\n\r\n",
        threading.Event(),
    )

    def send_a_byte_a_chunk():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", home.port), timeout=30) as link:
            link.sendall(request)
            for sent in range(8):
                link.sendall(b"1\r\nx\r\n" * 250_000)
                if sent == 4:  # More than the sockets' buffers hold.
                    is_busy.set()

    sending = asyncio.create_task(asyncio.to_thread(send_a_byte_a_chunk))
    await until(is_busy.is_set, "the server to be reading")
    process.send_signal(signal.SIGINT)

    assert await asyncio.to_thread(process.wait, 30) == 0
    await sending


async def test_each_obstacle_gets_one_clear_sentence(server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        nowhere = f"postgresql://someone:hunter2@127.0.0.1:{free_port()}/db"
        cases = {
            f"Port {port} on 127.0.0.1 is already in use": atfg("server", "--port", port, ATFGRAPH_HOME=str(tmp_path)),
            "Another server is using the data folder": atfg("server", "--port", 0),
            "cannot be reached (Connection refused)": atfg("server", "--port", 0, ATFGRAPH_DATABASE_URL=nowhere),
            "must look like postgresql://": atfg(
                "server", "--port", 0, ATFGRAPH_DATABASE_URL="mysql://someone:hunter2@h/db"
            ),
            "ATFGRAPH_LEASE_SECONDS must be a number": atfg(
                "server", "--port", 0, ATFGRAPH_DATABASE_URL=nowhere, ATFGRAPH_LEASE_SECONDS="soon"
            ),
        }
        for words, finished in zip(cases, await asyncio.gather(*cases.values()), strict=True):
            assert (finished.returncode, finished.stderr.count("\n")) == (1, 1), finished.stderr
            assert words in finished.stderr
            assert "hunter2" not in finished.stderr


@pytest.mark.own_server
async def test_data_and_keys_survive_a_kill_of_both_the_server_and_postgres(server, manual, client):
    worker, key = await manual(), server.api_key
    handle = await client.submit(worker.target, {"kept": True})
    os.kill(server.postgres_pid, signal.SIGKILL)
    await server.restart(signal.SIGKILL)

    assert ((await worker.claim()).step_id, server.api_key) == (handle.id, key)


@pytest.mark.own_server
async def test_manage_py_works_with_the_server_up_and_with_it_down(server, client_for):
    count = [sys.executable, "manage.py", "shell", "-v0", "-c", "print(ApiKey.objects.count())"]
    created = await run(sys.executable, "manage.py", "createkey", "second", "--role", "viewer")
    assert re.fullmatch(r"atfg_\S+\n", created.stdout)
    await asyncio.to_thread(server.stop)

    assert (await run(*count)).stdout == "2\n"


def test_without_a_network_the_systems_postgres_is_used_and_without_either_it_says_what_to_install(
    tmp_path, monkeypatch
):
    def offline(prefix, major):
        raise ConnectionError

    monkeypatch.setenv("ATFGRAPH_CACHE", str(tmp_path))
    monkeypatch.setattr(binaries, "_fetch", offline)
    monkeypatch.setattr(binaries, "_SYSTEM_FOLDERS", ())
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(StartupError, match="apt install postgresql"):
        binaries.programs_for(None)

    for name in ("initdb", "postgres"):
        (tmp_path / name).write_text("#!/bin/sh\necho 'postgres (PostgreSQL) 16.4'")
        (tmp_path / name).chmod(0o755)
    assert binaries.programs_for(None) == binaries.programs_for(16) == tmp_path
    with pytest.raises(StartupError, match="install PostgreSQL 17"):
        binaries.programs_for(17)


async def test_the_wheel_runs_outside_the_checkout_beside_modules_of_the_same_names(processes, tmp_path):
    uv, target, project = Path(sys.executable).with_name("uv"), tmp_path / "site packages", tmp_path / "project"
    installed = await run(uv, "pip", "install", "-p", sys.executable, "--no-deps", "--target", target, ROOT)
    assert installed.returncode == 0, installed.stderr
    assert {path.name for path in target.iterdir() if path.is_dir() and "." not in path.name} == {
        "atfgraph",
        "atfgraph_console",
        "bin",
    }
    (project / "runs").mkdir(parents=True)
    for name in ("nodes.py", "celery.py", "runs/__init__.py"):
        (project / name).write_text("raise SystemExit('the user\\'s own module was imported')")

    # An environment with the wheel and its dependencies, and without the checkout on its path.
    python = tmp_path / "venv/bin/python"
    await run(uv, "venv", "-p", sys.executable, tmp_path / "venv")
    (site,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (site / "paths.pth").write_text(f"{target}\n{Path(pytest.__file__).parent.parent}\n")
    home = Server(tmp_path / "home")
    demo = processes.start(python, "-P", "-m", "atfgraph", "demo", cwd=project, **home.environment)
    await until(lambda: "Ctrl-C" in demo.output() or demo.poll() is not None, "the demo", 120)

    assert re.search(r"trip\.plan +✓ completed", demo.output()), demo.output()
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    assert b"trip.plan" in browser.open(re.search(r"Console: (\S+)", demo.output())[1]).read()
    for path in ("/static/css/base.css", "/static/admin/css/base.css", "/admin/"):
        assert browser.open(home.url + path).status == 200
    postgres = home.postgres_pid
    demo.kill()
    await until(lambda: not is_alive(postgres), "the demo's server to go with it")
