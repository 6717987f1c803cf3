import argparse
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from rerun_ledger.adapters.django.commands import run


class Command(BaseCommand):
    help = "Runs a command of `rerun-ledger`, such as worker, list or why, on the project's ledger."
    requires_system_checks = ()

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Django's parser would take the command's own options, such as --help."""
        sys.exit(run(argv[2:]))

    def handle(self, *args: str, **options: Any) -> None:
        """For `call_command`."""
        with redirect_stdout(options.get("stdout") or sys.stdout), redirect_stderr(options.get("stderr") or sys.stderr):
            code = run(args)
        if code:
            raise CommandError(f"rerun_ledger ended with the status {code}.", returncode=code)
