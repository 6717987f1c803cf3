"""Runs the demo on a file of its own, and reads back what the ledger recorded."""

import logging
import os
import shlex
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from rich.text import Text

from ....domain.errors import LedgerError
from ...ledger import Ledger
from ..options import shared
from ..output import console, heading, print_json, say, show, table, text
from ..words import EVENT_STYLES, status_text
from . import FILE
from .scenario import CALLED_OFF, FLOW, PENDING, REFUSED, REPAIRED, RESCUED, TRIGGER, play

_TITLES = {
    RESCUED: "A rerun that succeeds",
    REFUSED: "A rerun refused",
    CALLED_OFF: "A rerun called off by an edit",
    REPAIRED: "A bad input repaired",
}
_SHOWN = {
    "RerunScheduled",
    "RerunNotScheduled",
    "ManualRerunRefused",
    "FlowEdited",
    "InputCorrected",
    "ExecutionSucceeded",
}


def run_and_report() -> None:
    path = _empty_place()
    log = logging.getLogger("rerun_ledger")
    level = log.level
    log.setLevel(logging.ERROR)  # The failures are staged, and each would be a warning.
    try:
        play(url := f"sqlite:///{path}")
    finally:
        log.setLevel(level)
    with Ledger(url, read_only=True) as ledger:
        if shared.json:
            executions = [vars(each) | {"decisions": ledger.why(each.id)} for each in ledger.list(oldest_first=True)]
            return print_json({"db": f"sqlite:///{path.resolve()}", "executions": executions})
        say(f'The flow "{FLOW}" ran against a flaky HTTP service on this machine, with the clock fast-forwarded.')
        for number, (id, title) in enumerate(_TITLES.items(), 1):
            say()
            say(text(f"{number}. {title}", "bold"), f"  {id}, ", status_text(ledger.get(id).status))
            _show_events(ledger, id)
    return _suggest(path)


def _empty_place() -> Path:
    """In this folder if it can be. Only a file that the demo itself made is ever replaced."""
    path = Path(FILE)
    if not os.access(".", os.W_OK) or (os.path.lexists(path) and not _is_the_demos(path)):
        return Path(tempfile.mkdtemp(prefix="rerun-ledger-")) / FILE
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    return path


def _is_the_demos(path: Path) -> bool:
    try:
        with Ledger(f"sqlite:///{path}", read_only=True) as ledger:
            return [flow.definition.trigger for flow in ledger.flows(limit=2)] == [TRIGGER]
    except LedgerError:
        return False


def _show_events(ledger: Ledger, id: str) -> None:
    rows = []
    for entry in ledger.timeline(id, zone=shared.zone):
        if entry.event in _SHOWN:
            style, reason = EVENT_STYLES.get(entry.event, ""), entry.facts.get("reason")
            words = Text.assemble(text(entry.text), text(f" [{reason}]", style)) if reason else text(entry.text, style)
            rows.append((text(f"   {entry.at.astimezone(shared.zone):%H:%M}", "dim"), words))
    show(table([], rows, header=False))


def _suggest(path: Path) -> None:
    on_path = shutil.which("rerun-ledger") or Path(sys.argv[0]).name != "rerun-ledger"
    program = "rerun-ledger" if on_path else shlex.quote(os.path.join(".", os.path.relpath(sys.argv[0])))

    def offer(command: str) -> None:
        line = Text.assemble(text(f"   {program} --db {shlex.quote(str(path))} ", "dim"), command)
        console().print(line, soft_wrap=True)  # A line break would be copied with it.

    heading("See it in the web console" + (":" if find_spec("fastapi") else ", which needs the `web` extra:"))
    offer("serve")
    heading(f"It is all in {path}. Try:")
    for command in (
        "list",
        f"why {CALLED_OFF}",
        f"show {PENDING}",
        f"plan {REFUSED} --from-step reserve",
        "due",
        "rerun --all --dry-run",
        f"flow show {FLOW}",
        "verify",
    ):
        offer(command)
