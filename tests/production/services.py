"""Run PostgreSQL, Redis, nginx and PgBouncer on loopback, as processes that a test may break."""

import asyncio
import contextlib
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from atfgraph.home import is_root
from atfgraph.testing.server import free_port
from atfgraph_console.database.binaries import programs_for
from tests.support.processes import ROOT, program, self_signed
from tests.support.waiting import until


class Service:
    """A process that can be started again after it has been stopped."""

    def __init__(self, name, folder, command, *, port=None, stop_signal=signal.SIGTERM, **options):
        self.name, self.port, self.log_file = name, port, folder / f"{name}.log"
        self.command, self.options = [str(part) for part in command], {"cwd": folder} | options
        self.stop_signal = stop_signal
        self.process = None

    async def start(self):
        async def is_up():
            # One that found its predecessor still dying, or its database away, is started again as a supervisor would.
            if not self.is_running:
                await asyncio.sleep(0.2)
                self.launch()
            return await self.is_ready()

        self.launch()
        try:
            await until(is_up, f"{self.name} to start", seconds=90)
        except BaseException as error:
            error.add_note(self.log_file.read_text()[-2000:])
            raise
        return self

    def launch(self):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **self.options
            )

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    async def is_ready(self):
        if self.port is None:
            return True
        try:
            _, writer = await asyncio.open_connection("127.0.0.1", self.port)
        except OSError:
            return False
        writer.close()
        return True

    async def stop(self, signal_number=None):
        if self.is_running:
            self.process.send_signal(signal_number or self.stop_signal)
            self.process.send_signal(signal.SIGCONT)
            await asyncio.to_thread(self.process.wait)

    async def restart(self, signal_number=None):
        await self.stop(signal_number)
        await self.start()

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    async def __aenter__(self):
        try:
            return await self.start()
        except BaseException:
            await self.stop()
            raise

    async def __aexit__(self, *_):
        await self.stop()


class _Unprivileged(Service):
    """PostgreSQL and PgBouncer refuse to run as root, and no other account can enter pytest's folders."""

    def __init__(self, name, folder, port, stop_signal):
        self.home = Path(tempfile.mkdtemp(prefix="atfg-test-", dir="/tmp"))
        account = {}
        if is_root():
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.home, nobody.pw_uid, nobody.pw_gid)
        environment = {"PATH": os.defpath, "LC_ALL": "C"}
        super().__init__(name, folder, [], port=port, stop_signal=stop_signal, cwd="/", env=environment, **account)

    def write(self, name, text):
        (path := self.home / name).write_text(text)
        path.chmod(0o644)
        return str(path)

    async def stop_for_good(self):
        await self.stop()
        shutil.rmtree(self.home)

    async def __aexit__(self, *_):
        await self.stop_for_good()


class Postgres(_Unprivileged):
    """With PostgreSQL's own defaults, as an operator's would have."""

    def __init__(self, folder, major=None):
        super().__init__("postgres", folder, free_port(), signal.SIGQUIT)
        self.password = secrets.token_hex(12)
        programs, data = programs_for(major), str(self.home / "data")
        initdb = [programs / "initdb", "-D", data, "-U", "atfgraph", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        initdb += ["--pwfile", self.write("password", self.password)]
        subprocess.run(initdb, check=True, capture_output=True, **self.options)
        self.command = [str(programs / "postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]

    def url(self, database="postgres", port=None):
        return f"postgresql://atfgraph:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def sql(self, text, *parameters, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(text, parameters or None)
            return cursor.fetchall() if cursor.description else None

    async def is_ready(self):
        with contextlib.suppress(psycopg.OperationalError):
            return await asyncio.to_thread(self.sql, "SELECT 1")


class PgBouncer(_Unprivileged):
    def __init__(self, folder, postgres, mode):
        super().__init__(f"pgbouncer-{mode}", folder, free_port(), signal.SIGKILL)
        users = self.write("users", f'"atfgraph" "{postgres.password}"\n')
        settings = [
            "[databases]",
            f"* = host=127.0.0.1 port={postgres.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            f"auth_file = {users}",
            f"pool_mode = {mode}",
            "default_pool_size = 40",
        ]
        self.command = [program("pgbouncer"), self.write("pgbouncer.ini", "\n".join(settings))]


class Redis(Service):
    def __init__(self, folder):
        port = free_port()
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
        super().__init__("redis", folder, command, port=port)
        self.url = f"redis://127.0.0.1:{port}/0"


class Nginx(Service):
    """Runs deploy/nginx/atfgraph.conf with only its paths and its port changed, and a second port without TLS."""

    def __init__(self, folder):
        self.folder, self.tls_port, self.certificate = folder, free_port(), folder / "certificate.pem"
        command = [program("nginx"), "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"]
        super().__init__("nginx", folder, command, port=free_port())
        self.url, self.tls_url = f"http://127.0.0.1:{self.port}", f"https://127.0.0.1:{self.tls_port}"

    def in_front_of(self, ports):
        self_signed(self.folder)
        site = (ROOT / "deploy/nginx/atfgraph.conf").read_text()
        site = site.replace("listen 443 ssl;", f"listen 127.0.0.1:{self.tls_port} ssl; listen 127.0.0.1:{self.port};")
        site = site.replace("/etc/nginx/tls", str(self.folder)).replace("/var/log/nginx", str(self.folder))
        servers = "".join(f"server 127.0.0.1:{port} fail_timeout=1s;" for port in ports)
        scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr;
            events {{ worker_connections 2048; }}
            http {{ access_log off; {scratch} upstream atfgraph {{ {servers} keepalive 64; }} {site} }}
        """)
        return self
