"""The `rerun-ledger` command. Each `*_commands` file holds one group of its subcommands."""

import gc
import os
import sys
from collections.abc import Sequence

import typer

from ...domain.errors import LedgerError
from .app import command_tree
from .exits import Exit, exit_for
from .options import shared
from .output import complain, prepare_streams
from .project import Project


def main(arguments: Sequence[str] | None = None, project: Project | None = None) -> int:
    if arguments is None:
        gc.freeze()  # Walking what was imported, now and again at exit, is a sixth of a short command's time.
    prepare_streams()
    shared.reset(project)
    try:
        code = _run(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # Python flushes once more as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.BROKEN_PIPE
    except OSError as error:  # A file that the user named, or the output itself.
        complain(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        return Exit.BAD_INPUT if error.filename else Exit.UNAVAILABLE


def _run(arguments: list[str]) -> int:
    """Typer's own loop is not used: it repeats mistyped arguments, and one may hold a password."""
    root, program = command_tree(), shared.project.program if shared.project else "rerun-ledger"
    try:
        with root.make_context(program, arguments or ["--help"]) as context:
            root.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except (KeyboardInterrupt, typer.Abort):
        return Exit.INTERRUPTED
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", program)
        complain(f"{error.format_message().rstrip('.')}. See `{command} --help`.".replace("?.", "?"))
        return Exit.BAD_INPUT
    except LedgerError as error:
        complain(str(error))
        return exit_for(error)
    return Exit.OK
