"""The example project with the app `probe` added, in a folder and on a database of its own."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from support.servers import answers, eventually, free_port

HERE = Path(__file__).parent
SETTINGS = """
import json, os
from bookshop.settings import *

INSTALLED_APPS += ["probe"]
ROOT_URLCONF = "probe.urls"
DATABASES["default"] |= json.loads(os.environ.get("DATABASE", "{}"))
RERUN_LEDGER = json.loads(os.environ.get("RERUN_LEDGER", "{}"))
"""


class Project:
    def __init__(self, folder, postgres=None):
        self.server = {}
        self.folder, self.url = folder, f"sqlite:///{folder}/bookshop.db"
        shutil.copytree(HERE.parents[1] / "examples/bookshop", folder)
        shutil.copytree(HERE / "probe", folder / "probe")
        (folder / "probe/settings.py").write_text(SETTINGS)
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(("PG", "PYTEST"))}
        self.environment |= {"DJANGO_SETTINGS_MODULE": "probe.settings", "BOOKSHOP_SECRET_KEY": "x" * 50}
        if postgres:
            self.name = f"shop_{uuid.uuid4().hex[:12]}"
            postgres.ask(f"CREATE DATABASE {self.name}")
            self.url = f"{postgres.url.rpartition('/')[0]}/{self.name}"
            self.server = {"HOST": "127.0.0.1", "PORT": str(postgres.port), "USER": "postgres"}
            self.environment |= {"PGDATABASE": self.name}
            self.set(DATABASE=self.server)

    def set(self, **settings):
        for name, value in settings.items():
            self.environment[name] = json.dumps(json.loads(self.environment.get(name, "{}")) | value)

    def use_the_examples_own_settings(self):
        self.environment |= {f"PG{name}": value for name, value in self.server.items()}
        self.environment["DJANGO_SETTINGS_MODULE"] = "bookshop.settings"

    def python(self, *arguments, exits=0):
        """Returns all that it printed."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([sys.executable, *arguments], cwd=self.folder, env=self.environment, **options)
        assert done.returncode == exits, done.stdout
        return done.stdout

    def manage(self, *arguments, exits=0):
        return self.python("manage.py", *arguments, exits=exits)

    def play(self, *scenarios):
        """Runs those functions of `probe.scenarios` in one process."""
        calls = "; ".join(f"scenarios.{name}()" for name in scenarios)
        return self.python("-c", f"import django; django.setup(); from probe import scenarios; {calls}")

    def sql(self, statement):
        engine = sa.create_engine(self.url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
        with engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    @contextmanager
    def running(self, *arguments):
        with subprocess.Popen([sys.executable, *arguments], cwd=self.folder, env=self.environment) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def serving(self, command):
        port = free_port()
        with self.running(*command.format(port=port).split()) as server:
            eventually(lambda: answers(port) or server.poll() is not None)
            yield f"http://127.0.0.1:{port}"


@pytest.fixture
def sqlite_project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def postgres_project(tmp_path, postgres):
    return Project(tmp_path / "project", postgres)


@pytest.fixture(params=["sqlite", "postgres"])
def project(request):
    return request.getfixturevalue(f"{request.param}_project")
