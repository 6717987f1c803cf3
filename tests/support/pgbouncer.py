"""A throw-away PgBouncer on loopback, in transaction mode, before a test's own PostgreSQL."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.programs import require
from support.servers import answers, eventually, free_port

SETTINGS = """
[databases]
postgres = host=127.0.0.1 port={server} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
"""


@contextmanager
def pgbouncer(server_port):
    """Yields its port."""
    program, port = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin"), free_port()
    require(program, "PgBouncer")
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(SETTINGS.format(server=server_port, port=port))
        user = ["--user", "nobody"] if os.geteuid() == 0 else []  # It refuses to run as root.
        with subprocess.Popen([program, "--quiet", *user, settings]) as process:
            try:
                eventually(lambda: answers(port))
                yield port
            finally:
                process.kill()
