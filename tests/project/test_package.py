"""The wheel, as a user gets it."""

import shutil
import subprocess
import sys
import zipfile

import pytest

LAYERS = {"api": "", "domain": "domain", "projections": "projections", "scheduler": "scheduler", "adapters": "adapters"}


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, pytestconfig):
    source = tmp_path_factory.mktemp("source")
    for name in (*LAYERS, "pyproject.toml", "README.md", "LICENSE"):
        path = pytestconfig.rootpath / name
        (shutil.copytree if path.is_dir() else shutil.copy)(path, source / name)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        return archive.namelist()


def test_the_wheel_holds_every_source_file_under_one_name(wheel, pytestconfig):
    root = pytestconfig.rootpath
    expected = {
        "/".join(filter(None, ["rerun_ledger", package, path.relative_to(root / folder).as_posix()]))
        for folder, package in LAYERS.items()
        for path in (root / folder).rglob("*.*")
        if "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    assert "rerun_ledger/py.typed" in expected
    assert {name for name in wheel if ".dist-info/" not in name} == expected


def test_importing_starts_nothing_and_loads_no_extra(tmp_path):
    done = python(
        "import logging, signal, sys, threading, rerun_ledger\n"
        "extras = {'psycopg', 'fastapi', 'hypothesis', 'celery', 'opentelemetry', 'prometheus_client', 'typer'}\n"
        "extras |= {'cryptography', 'django', 'apprise'}\n"
        "print(threading.active_count(), logging.root.handlers, signal.getsignal(signal.SIGTERM).name)\n"
        "print(extras & sys.modules.keys())",
        cwd=tmp_path,
    )
    assert done.stdout.split() == ["1", "[]", "SIG_DFL", "set()"], done.stderr


@pytest.mark.parametrize(
    ("extra", "library", "use"),
    [
        ("postgres", "psycopg", "rerun_ledger.Ledger('postgresql://127.0.0.1/ledger')"),
        ("web", "fastapi", "import rerun_ledger.web"),
        ("testing", "hypothesis", "import rerun_ledger.testing"),
        ("celery", "celery", "import rerun_ledger.celery"),
        ("encryption", "cryptography", "rerun_ledger.Ledger('sqlite:///ledger.db', keys=[bytes(32)])"),
        ("django", "django", "import rerun_ledger.django"),
        (
            "alerts",
            "apprise",
            "import os; os.environ['RERUN_LEDGER_ALERT_TO'] = 'x'; rerun_ledger.Ledger('sqlite:///ledger.db').worker()",
        ),
        ("otel", "opentelemetry", "from rerun_ledger.telemetry import *"),
    ],
)
def test_a_missing_extra_gives_the_install_command(tmp_path, extra, library, use):
    done = python(f"import sys; sys.modules[{library!r}] = None; import rerun_ledger; {use}", cwd=tmp_path)
    assert f"pip install 'rerun-ledger[{extra}]'" in done.stderr.splitlines()[-1]
