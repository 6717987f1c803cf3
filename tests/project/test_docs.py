"""Every example in the README and docs/ runs, and prints what the page says it prints.

A page's Python blocks are one script. A `text` block right after one is its output. A block with a
title is written to that file. In `sh` blocks, the `rerun-ledger` and `django-admin` lines are run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rerun_ledger

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```\n(?:\s*^```text\n(.*?)^```$)?', re.M | re.S)

RUNNER = """
import contextlib, io, os, subprocess, sys, types

sys.path.insert(0, os.getcwd())
page = sys.modules["__main__"] = types.ModuleType("__main__")
for kind, text, expected in steps:
    if kind == "file":
        os.makedirs(os.path.dirname(expected) or ".", exist_ok=True)
        with open(expected, "w") as file:
            file.write(text)
    elif kind == "python":
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(text, "<page>", "exec"), vars(page))
        assert expected in (None, printed.getvalue()), f"{text}printed:\\n{printed.getvalue()}not:\\n{expected}"
    else:
        done = subprocess.run(["bash", "-o", "pipefail", "-c", text], capture_output=True, text=True)
        assert done.returncode == expected, f"{text}\\nexited {done.returncode}:\\n{done.stdout}{done.stderr}"
"""


def steps_of(page):
    for language, title, text, output in BLOCK.findall(page.read_text()):
        if title:
            yield "file", text, title
        elif language == "python":
            yield "python", text, output or None
        elif language == "sh":
            yield from commands_in(text)


def commands_in(text):
    for line in text.replace("\\\n", "").splitlines():
        if re.match(r"(\w+=\S*\s+|\w+=\$\()*(rerun-ledger|django-admin)", line):
            command, _, comment = line.partition("  #") if "  #" in line else line.partition(" # ")
            if "runs until stopped" in comment:
                command += " --help"
            status = re.search(r"exits (\d+)", comment)
            yield "sh", command, int(status[1]) if status else 0


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps_of(page))], ids=name_of)
def test_the_examples_run(page, tmp_path, request):
    steps = list(steps_of(page))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    if "POSTGRES_URL" in repr(steps):
        environment["POSTGRES_URL"] = request.getfixturevalue("postgres_url")
    if "REDIS_URL" in repr(steps):
        environment["REDIS_URL"] = request.getfixturevalue("redis").url
    script = f"steps = {steps!r}\n{RUNNER}"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_named_tests_exist(page):
    prose = BLOCK.sub("", page.read_text())
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", prose) if f"def {name}(" not in tests] == []


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text())
    assert named and [path for path in named if not (ROOT / path).exists()] == []


def test_the_api_reference_names_everything_public():
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", (ROOT / "docs/reference/api.md").read_text()))))
    methods = {name for name in dir(rerun_ledger.Ledger) if not name.startswith("_")}
    assert {*rerun_ledger.__all__, *methods} - named == set()
