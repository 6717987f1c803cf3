"""The first release: its code, taken from git's history, and the ledgers with pending work that it wrote.

`PYTHONPATH=tests python -m support.release_1` wrote those ledgers. They never change.
"""

import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import sqlalchemy as sa

from .programs import require
from .servers import Postgres, postgres_programs

COMMIT = "3f736df"
ROOT = Path(__file__).parents[2]
FROZEN = ROOT / "tests/audit/frozen/release-1"
_PROGRAM = [sys.executable, "-P", Path(__file__).with_name("release_1_program.py")]
_SCHEMA = "release_1"


def unpack(folder):
    """Returns an environment in which Python imports that release."""
    layers = ("domain", "projections", "scheduler", "adapters")
    require(shutil.which("git"), "git")
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT, "api", *layers], capture_output=True)
    require(archive.returncode == 0, "The history of this repository")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    package = (folder / "api").rename(folder / "rerun_ledger")
    for layer in layers:
        (folder / layer).rename(package / layer)
    return os.environ | {"PYTHONPATH": str(folder), "LOGNAME": "app"}


def pages():
    """Its README and docs, by path. Empty without the history of this repository."""
    if not shutil.which("git"):
        return {}
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT, "*.md"], capture_output=True)
    if archive.returncode:
        return {}
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        return {each.name: files.extractfile(each).read().decode() for each in files if each.isfile()}


@contextmanager
def running(environment, url):
    """A process of that release with the ledger open, as a function that has it evaluate an expression."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*_PROGRAM, "serve", url], env=environment, **pipes) as child:

        def evaluate(expression):
            print(expression, file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        try:
            assert evaluate("sys.modules['rerun_ledger.adapters.sql.schema'].FORMAT") == {"result": 1}
            yield evaluate
        finally:
            child.kill()


def restore(url):
    """Puts the frozen ledger at a URL that has none, and returns its anchor."""
    parsed = sa.make_url(url)
    if parsed.drivername == "sqlite":
        shutil.copy(FROZEN / "ledger.sqlite", parsed.database)
    else:
        with psycopg.connect(url.partition("?")[0]) as connection:
            connection.execute((FROZEN / "ledger.sql").read_text().replace(_SCHEMA, parsed.query["schema"]))
    return (FROZEN / f"{parsed.drivername}.head").read_text().strip()


def _freeze(folder):
    environment = unpack(folder)
    with Postgres() as server:
        for url in (f"sqlite:///{folder}/ledger.db", f"{server.url}?schema={_SCHEMA}"):
            head = subprocess.check_output([*_PROGRAM, "freeze", url], env=environment)
            (FROZEN / f"{url.partition(':')[0]}.head").write_bytes(head)
        options = "--inserts", "--no-owner", "--no-privileges", f"--schema={_SCHEMA}"
        dump = subprocess.check_output([postgres_programs() / "pg_dump", *options, server.url], text=True)
    # Without psql's own commands, and the settings that only some versions of the server know.
    kept = [line for line in dump.splitlines(True) if not line.startswith(("\n", "--", "\\", "SET ", "SELECT "))]
    (FROZEN / "ledger.sql").write_text("".join(kept))
    with closing(sqlite3.connect(folder / "ledger.db")) as source:
        source.execute("VACUUM INTO ?", [str(FROZEN / "ledger.sqlite")])
    with closing(sqlite3.connect(FROZEN / "ledger.sqlite")) as frozen:
        frozen.execute("PRAGMA journal_mode = WAL")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _freeze(Path(scratch))
