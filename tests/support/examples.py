"""Runs the examples of a page of the docs.

A page's Python blocks are one script. A `text` block right after one is its output. A block with a
title is written to that file. In `sh` blocks, the `rerun-ledger` and `python manage.py` lines are run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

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
    for language, title, text, output in BLOCK.findall(page):
        if title:
            yield "file", text, title
        elif language == "python":
            yield "python", text, output or None
        elif language == "sh":
            yield from commands_in(text)


def commands_in(text):
    for line in text.replace("\\\n", "").splitlines():
        if re.match(r"(\w+=\S*\s+|\w+=\$\()*(rerun-ledger|python manage.py)", line):
            command, _, comment = line.partition("  #") if "  #" in line else line.partition(" # ")
            command = command.replace("python manage.py", "DJANGO_SETTINGS_MODULE=settings python -m django")
            if "runs until stopped" in comment:
                command += " --help"
            status = re.search(r"exits (\d+)", comment)
            yield "sh", command, int(status[1]) if status else 0


def run_examples(page, folder, request):
    """`page` is its text."""
    steps = list(steps_of(page))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    if "POSTGRES_URL" in repr(steps):
        environment["POSTGRES_URL"] = request.getfixturevalue("postgres_url")
    if "REDIS_URL" in repr(steps):
        environment["REDIS_URL"] = request.getfixturevalue("redis").url
    script = f"steps = {steps!r}\n{RUNNER}"
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
