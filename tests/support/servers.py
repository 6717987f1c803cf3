"""Throw-away PostgreSQL, Redis, RabbitMQ and S3 servers on loopback, from the programs on this machine."""

import os
import pwd
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import psycopg
from psycopg import sql

FAR_SOURCE = Path(__file__).parents[2] / "benchmarks/far.c"
RABBITMQ_SERVER = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")  # The one on PATH switches to the service's user.


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(check, seconds=60):
    """For what another process does, where there is no signal to wait on. Returns the first true result."""
    give_up_at = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < give_up_at, f"still not so after {seconds} s"
        time.sleep(0.01)
    return result


def postgres_programs():
    on_path = [Path(found).resolve() for found in [shutil.which("pg_ctl")] if found]
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), reverse=True)
    return next((pg_ctl.parent for pg_ctl in on_path + packaged), None)


class Postgres:
    """A server with the default settings, so every commit is synced.

    far: add 1 ms to each round trip and 1 ms to each sync. It needs Linux and a C compiler.
    settings: more of the server's own, such as `max_connections=20`; `start` reads them afresh.
    """

    def __init__(self, far=False, **settings):
        self.port = free_port()
        self.settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "max_connections": 300}
        self.settings |= settings
        self._far, self._environment = far, dict(os.environ)
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self.folder = tempfile.mkdtemp(prefix="rerun-ledger-pg-")
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.

    def __enter__(self):
        if self._user:
            os.chown(self.folder, self._user.pw_uid, self._user.pw_gid)
        self._make_files()
        if self._far:
            library = Path(self.folder, "far.so")
            subprocess.run(["cc", "-O2", "-shared", "-fPIC", FAR_SOURCE, "-o", library, "-ldl"], check=True)
            library.chmod(0o755)  # The server's user may not be ours, and the loader skips what it cannot read.
            self._environment |= {"LD_PRELOAD": str(library), "FAR_TRIP_US": "1000", "FAR_SYNC_US": "1000"}
        self.start()
        return self

    def __exit__(self, *_):
        if Path(self.folder, "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = shlex.join(f"--{name}={value}" for name, value in {"port": self.port, **self.settings}.items())
        self._run("pg_ctl", "start", "--wait", "--log", f"{self.folder}/log", "-o", options)

    def stop(self):
        """As a crash would: no shutdown checkpoint, and no goodbye to clients."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def restart(self):
        self.stop()
        self.start()

    def new_ledger_url(self):
        return f"{self.url}?schema=ledger_{uuid.uuid4().hex[:12]}"

    def deny_disk_space(self, backend):
        """The backend can then write to no file, its write-ahead log included."""
        self._as_its_user(["prlimit", f"--pid={backend}", "--fsize=1"])

    def standby(self, synchronous=False):
        """A streaming replica on a port of its own, to be entered with `with`.

        synchronous: this server acknowledges a commit only once the replica has synced it.
        """
        return Standby(self, synchronous)

    def ask(self, statement):
        """The first value that the statement returns, if it returns any."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return next(iter(cursor.fetchone() or [None])) if cursor.description else None

    def set(self, name, value):
        """Change a setting of the running server."""
        self.ask(f"ALTER SYSTEM SET {name} = {sql.quote(value)}")
        self.ask("SELECT pg_reload_conf()")
        eventually(lambda: self.ask(f"SHOW {name}") == value)

    def _make_files(self):
        self._run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")

    def _run(self, program, *arguments):
        self._as_its_user([postgres_programs() / program, "-D", self.folder, *arguments])

    def _as_its_user(self, command):
        user = {"user": self._user.pw_uid, "group": self._user.pw_gid} if self._user else {}
        subprocess.run(command, check=True, cwd=self.folder, env=self._environment, stdout=subprocess.DEVNULL, **user)


class Standby(Postgres):
    """See `Postgres.standby`. It is read-only until it is promoted."""

    def __init__(self, primary, synchronous):
        super().__init__(primary._far, **primary.settings)
        self._primary, self._synchronous = primary, synchronous
        self._name = f"standby_{self.port}"
        self._source = f"host=127.0.0.1 port={primary.port} user=postgres application_name={self._name}"

    def __enter__(self):
        super().__enter__()
        self.set("synchronous_standby_names", "")  # The copy has the primary's, which would stall it once promoted.
        self.resume()
        if self._synchronous:
            self._primary.set("synchronous_standby_names", self._name)
            eventually(lambda: self._streaming() == "sync")
        return self

    def __exit__(self, *_):
        if self._synchronous and answers(self._primary.port):
            self._primary.set("synchronous_standby_names", "")
        super().__exit__()

    def catch_up(self):
        """Wait until it shows all that the primary has synced."""
        reached = self._primary.ask("SELECT pg_current_wal_flush_lsn()::text")
        eventually(lambda: self.ask(f"SELECT pg_last_wal_replay_lsn() >= '{reached}'"))

    def hold_back(self):
        """It receives nothing more until `resume`: it lags, or, if synchronous, the primary's commits wait."""
        self.catch_up()
        self.set("primary_conninfo", "")
        eventually(lambda: not self._streaming())

    def resume(self):
        self.set("primary_conninfo", self._source)
        eventually(self._streaming)

    def promote(self, take_over=False):
        """Make it a primary. take_over: crash the old primary first, and then answer on its port and its `url`."""
        if take_over:
            self._primary.stop()
            self._synchronous = False
        self._run("pg_ctl", "promote", "--wait")
        if take_over:
            self.port, self.url = self._primary.port, self._primary.url
            self.restart()

    def _streaming(self):
        ours = f"application_name = '{self._name}' AND state = 'streaming'"
        return self._primary.ask(f"SELECT sync_state FROM pg_stat_replication WHERE {ours}")

    def _make_files(self):
        self._run("pg_basebackup", "--dbname", self._primary.url, "--checkpoint=fast", "--no-sync")
        self._as_its_user(["touch", "standby.signal"])


class Redis:
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def __enter__(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen(command, cwd=tempfile.gettempdir(), stdout=subprocess.DEVNULL)
        eventually(lambda: answers(self.port))
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()


class S3:
    """rclone's S3 server, over a folder in which each subfolder is a bucket."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        # With all of these given, a client looks nowhere else for credentials or a region.
        self.environment = {
            "AWS_ACCESS_KEY_ID": "test-id",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def __enter__(self):
        # With no cache time at all, its timer spins and starves requests.
        options = [f"--addr=127.0.0.1:{self.port}", "--auth-key=test-id,test-secret", "--dir-cache-time=1ms"]
        command = ["rclone", "serve", "s3", "--config=", "--quiet", *options, self.folder]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        eventually(lambda: answers(self.port))
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()


class RabbitMQ:
    def __init__(self):
        self.port = free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"

    def __enter__(self):
        with ExitStack() as stack:
            folder, epmd_port = stack.enter_context(tempfile.TemporaryDirectory()), free_port()
            settings = {
                "NODENAME": "rabbit@localhost",
                "NODE_IP_ADDRESS": "127.0.0.1",
                "NODE_PORT": self.port,
                "DIST_PORT": free_port(),
                "SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
                **{name: f"{folder}/{name}" for name in ("MNESIA_BASE", "LOG_BASE", "ENABLED_PLUGINS_FILE")},
                **dict.fromkeys(("CONFIG_FILE", "CONF_ENV_FILE"), f"{folder}/none"),
            }
            environment = os.environ | {f"RABBITMQ_{name}": str(value) for name, value in settings.items()}
            environment |= {"HOME": folder, "ERL_EPMD_ADDRESS": "127.0.0.1", "ERL_EPMD_PORT": str(epmd_port)}
            # Left to itself, Erlang would start epmd as a daemon that outlives the server.
            for program, port in (("epmd", epmd_port), (RABBITMQ_SERVER, self.port)):
                process = stack.enter_context(
                    subprocess.Popen([program], env=environment, cwd=folder, stdout=subprocess.DEVNULL, process_group=0)
                )
                stack.callback(os.killpg, process.pid, signal.SIGKILL)
                eventually(lambda port=port: answers(port), 120)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()
