"""Run `atfg` and workers as users do."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
ATFG = Path(sys.executable).with_name("atfg")


def program(name):
    """Find a program that a test needs. Only outside CI may the test be skipped for want of it."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


async def run(*command, input=None, cwd=ROOT, **environment):
    return await asyncio.to_thread(
        subprocess.run,
        [str(part) for part in command],
        input=input,
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=100,
    )


async def python_output(script, *arguments, **environment):
    ended = await run(sys.executable, "-c", script, *arguments, **environment)
    return ended.stdout + ended.stderr


def self_signed(folder):
    """Make a certificate for 127.0.0.1, and return its path and its key's."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=atfgraph"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run([program("openssl"), *request.split()], cwd=folder, check=True, capture_output=True)
    return folder / "certificate.pem", folder / "key.pem"


def atfg(*arguments, **options):
    return run(ATFG, *arguments, **options)


class Processes:
    """Ends whatever it started."""

    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def start(self, *command, cwd=None, **environment):
        log = self.folder / f"process-{len(self._started)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [str(part) for part in command],
                cwd=cwd or self.folder,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        process.output = log.read_text
        self._started.append(process)
        return process

    def worker(self, module, *arguments, **options):
        return self.start(
            sys.executable, "-m", "atfgraph.worker", "--module", module, "--warm-seconds", "1", *arguments, **options
        )

    def module(self, label, body):
        """Write a node's module. Its handlers can `mark(text)` to leave a line that outlives their process."""
        prelude = f"""
            import asyncio, os, time
            from atfgraph import *

            app = Agent({label!r})

            def mark(text):
                with open("marks", "a") as marks:
                    print(text, file=marks)

            async def gate(name):
                while not os.path.exists(name):
                    await asyncio.sleep(0.02)
        """
        (self.folder / f"{label}.py").write_text(textwrap.dedent(prelude) + textwrap.dedent(body))
        return f"{label}:app"

    def marks(self):
        file = self.folder / "marks"
        return file.read_text().splitlines() if file.exists() else []

    def open_gate(self, name):
        (self.folder / name).touch()

    def close(self):
        for process in self._started:
            process.send_signal(signal.SIGKILL)
            process.wait()
