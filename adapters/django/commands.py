"""`manage.py rerun_ledger`: the command line, on the project's ledger."""

import argparse
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.conf import ENVIRONMENT_VARIABLE

from ...domain.errors import InvalidArgument
from ..cli import main
from ..cli.project import Project
from .ledger import current_engine, get_ledger, install_code
from .options import options


def run(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in ("--settings", "--pythonpath"):  # Django has acted on these.
        parser.add_argument(option)
    project = Project(
        "manage.py rerun_ledger",
        current_engine,
        options().of_ledger,
        get_ledger(),
        install_code,
        command=_own_command,
        environment={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    with _leaving_no_handlers():
        return main(parser.parse_known_args(arguments)[1], project)


def _own_command() -> list[str]:
    if ENVIRONMENT_VARIABLE not in os.environ:
        raise InvalidArgument(
            "--processes needs a settings module, since a new process knows nothing of `settings.configure()`. "
            "Set DJANGO_SETTINGS_MODULE, or run this program several times."
        )
    return [sys.executable, "-P", "-m", "django", "rerun_ledger"]


@contextmanager
def _leaving_no_handlers() -> Iterator[None]:
    """A worker sets its own for signals and logs, and `call_command` returns to a caller that goes on."""
    is_main, log = threading.current_thread() is threading.main_thread(), logging.getLogger("rerun_ledger")
    for_signals = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    for_logs, level = list(logging.root.handlers), log.level
    try:
        yield
    finally:
        for number, handler in for_signals.items():
            signal.signal(number, handler)
        logging.root.handlers[:] = for_logs
        log.setLevel(level)
