"""Commands that check the history, copy it, and erase data from it."""

import sys
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, get_args

import typer

from ...domain.errors import InvalidArgument, NotALedger, NotAllowed, StoreUnavailable
from ...domain.events import Sheet
from ...domain.times import plural
from ..archive.moving import PARENT_OPEN, PRESERVED, UNENCRYPTED, UNREADABLE
from ..audit.export_format import File
from ..audit.verifying import Verification
from ..ledger import Ledger, core_of
from ..ledger.archiving import DEFAULT_AGE
from ..ledger.exporting import record_export, write_lines
from ..sql.queries.list_queries import Filter
from ..sql.schema import FORMAT
from . import parsing as p
from . import report_commands
from .acting import BulkArguments, Verb, carry_out
from .exits import Exit
from .ledgers import database, ledger_options, open_for_reading, open_for_writing
from .option_groups import option_groups
from .options import shared
from .output import confirm, heading, is_interactive, moment, print_json, say, show, table, text
from .progress import progress_bars

commands = typer.Typer()
commands.add_typer(report_commands.commands)
_PANEL = "Audit"

Anchor = Annotated[str | None, typer.Option("--anchor", metavar="HEAD", help="A head that was kept earlier.")]


class CsvChoice(StrEnum):
    attempts = "attempts"
    decisions = "decisions"
    actions = "actions"


@commands.command(rich_help_panel=_PANEL)
def head() -> None:
    """Print a digest of the log so far, to keep elsewhere as an anchor."""
    with open_for_reading() as ledger:
        digest = ledger.head()
    if shared.json:
        print_json({"head": digest})
    else:
        print(digest)


@commands.command(rich_help_panel=_PANEL)
def verify(
    export: p.Export = None,
    anchor: Anchor = None,
    only_new: Annotated[bool, typer.Option("--only-new", help="Check just what came after the anchor.")] = False,
) -> None:
    """Check the hash chain, the payloads and the projections, and decide every decision again."""
    if only_new and export is not None:
        raise InvalidArgument("--only-new is for a ledger. An export is always read whole.")
    with progress_bars() as progress:
        if export is None:
            with open_for_reading() as ledger:
                report = ledger.verify(anchor, progress, only_new=only_new)
        else:
            report = Ledger.verify_export(_source(str(export)), anchor, progress)
    checked = f"{plural(report.events, 'event')} and {plural(report.decisions, 'decision')}"
    if shared.json:
        print_json(report)
    elif report.ok:
        say(text("Verified: ", "bold green"), checked, ", and the anchor is in the log." if anchor else ".")
        print(f"Head: {report.head}")
        for note in report.notes:
            say(note, style="dim")
    else:
        say(text("Not verified: ", "bold red"), f"{plural(report.problem_count, 'problem')} in {checked}.")
        for problem in report.problems:
            say(problem)
        if unlisted := report.problem_count - len(report.problems):
            say(f"… and {unlisted:,} more.")
    if not shared.json:
        _show_purges(report)
    if not report.ok:
        raise typer.Exit(Exit.REFUSED)


@commands.command(rich_help_panel=_PANEL)
def export(
    file: Annotated[str, typer.Argument(metavar="[FILE]", help="Where to write. Default: standard output.")] = "-",
    payloads: Annotated[bool, typer.Option(help="Include inputs, outputs, error text, notes and config.")] = True,
    csv: Annotated[CsvChoice | None, typer.Option(help="Write this table as CSV in place of the log.")] = None,
    since: p.Since = None,
    until: p.Until = None,
    actor: Annotated[str | None, typer.Option(metavar="NAME", help="With --csv actions: this person's alone.")] = None,
    note: p.Note = None,
) -> None:
    """Write the log as JSON Lines, or its attempts, decisions or actions as CSV."""
    target: File = sys.stdout.buffer if file == "-" else file
    if csv is None and file.lower().endswith(".csv"):
        raise InvalidArgument("The log is JSON Lines. For CSV, add --csv attempts, --csv decisions or --csv actions.")
    if csv is None and (since or until or actor):
        raise InvalidArgument("--since, --until and --actor go with --csv. The log verifies only as a whole.")
    sheet, period, digest = next((it for it in get_args(Sheet) if it == csv), None), p.parse_period(since, until), None
    with open_for_reading() as ledger, progress_bars(hidden=file == "-" and sys.stdout.isatty()) as progress:
        if sheet:
            lines = ledger.export_csv_lines(
                sheet, **period, actor=actor, payloads=payloads, zone=shared.zone, progress=progress
            )
            _put_on_record(ledger, sheet, payloads, note)
            write_lines(target, map(str.encode, lines))
        else:
            _put_on_record(ledger, sheet, payloads, note)
            digest = ledger.export(target, payloads, progress)
    if file == "-":
        return
    if shared.json:
        print_json({"file": file, "head": digest})
    else:
        say(f"Wrote {file}." + (f" Head: {digest}" if digest else ""))


def _put_on_record(reader: Ledger, sheet: Sheet | None, payloads: bool, note: str | None) -> None:
    """Through a ledger of its own, which migrates nothing, and brings no key into use unless a note needs one."""
    if core_of(reader).store.database.tables.format == FORMAT:
        with suppress(NotAllowed, NotALedger, StoreUnavailable), open_for_writing(keys=None if note else ()) as writer:
            record_export(core_of(writer), sheet, payloads, shared.by, note)
            return
    say("This export is not on record, since the ledger can only be read here.", style="dim", stderr=True)


def _show_purges(report: Verification) -> None:
    if report.purge_count:
        heading(f"{plural(report.purge_count, 'purge')} after the anchor")
        rows = [
            (f"#{it.position}", moment(it.at), it.by, it.reason, it.execution_id or f"the config of {it.flow}")
            for it in report.purges
        ]
        show(table([], rows, header=False))
    if unlisted := report.purge_count - len(report.purges):
        say(f"… and {unlisted:,} more by a retention.")


@commands.command("import", rich_help_panel=_PANEL)
def import_(
    file: Annotated[str, typer.Argument(help="An export with payloads, or - for standard input.")],
    anchor: Anchor = None,
) -> None:
    """Verify an export, and copy all of it or none into a new or empty ledger."""
    with (
        progress_bars() as progress,
        Ledger.import_export(_source(file), database(), anchor=anchor, progress=progress, **ledger_options()) as ledger,
    ):
        digest = ledger.head()
    if shared.json:
        print_json({"head": digest})
    else:
        say(f"Imported. Head: {digest}")


@commands.command(rich_help_panel=_PANEL)
def rebuild() -> None:
    """Remake the lists, counts and due work from the log. Workers may keep running."""
    with open_for_writing() as ledger, progress_bars() as progress:
        done = ledger.rebuild(progress)
    if shared.json:
        print_json(done)
    else:
        mended = f"The rows of {done.mended:,} had to be mended." if done.mended else "None of their rows was wrong."
        say(f"Rebuilt {plural(done.executions, 'execution')} from {plural(done.events, 'event')}. {mended}")


@commands.command(rich_help_panel=_PANEL)
def encrypt(note: Annotated[str | None, typer.Option(help="Why; it goes on record.")] = None) -> None:
    """Encrypt every payload with the first key in RERUN_LEDGER_KEYS. Workers may keep running."""
    with open_for_writing() as ledger, progress_bars() as progress:
        done = ledger.encrypt(shared.by, note, progress)
        given = core_of(ledger).store.key_ids
    if shared.json:
        print_json(done)
        return
    say(f"Encrypted {plural(done.payloads, 'payload')} with the key {done.key}. None is plain.")
    for place, key in enumerate(given, 1):
        if key in done.unneeded:
            say(f"Key {place} ({key}) is no longer needed, except for earlier backups and exports.")
    if done.left_to_do:
        say(done.left_to_do)


_KEPT = {
    PRESERVED: "they are under a legal hold",
    PARENT_OPEN: "their parents are still open",
    UNENCRYPTED: "they are plain or have an earlier key. Run `rerun-ledger encrypt`",
    UNREADABLE: "they cannot be read. Run `rerun-ledger verify`",
}


@commands.command(rich_help_panel=_PANEL)
def archive(
    to: Annotated[str, typer.Argument(metavar="FOLDER_OR_URL", help="Such as /srv/archive or s3://bucket/ledger.")],
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Closed this long ago or more.")] = DEFAULT_AGE,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Take over the files there, after moving or copying the ledger.")
    ] = False,
    note: Annotated[str | None, typer.Option(help="Why; it goes on record.")] = None,
) -> None:
    """Move old, closed executions out of the database into files. Workers may keep running."""
    with open_for_writing() as ledger, progress_bars() as progress:
        done = ledger.archive(to, older_than, adopt=adopt, by=shared.by, note=note, progress=progress)
    if shared.json:
        print_json(done)
        return
    moved = f"{plural(done.executions, 'execution')} ({plural(done.events, 'event')}) in {plural(done.files, 'file')}"
    say(f"Adopted {plural(done.adopted, 'file')}. " * adopt + f"Archived {moved}.")
    for cause, count in done.kept.items():
        say(f"Kept {count:,}, since {_KEPT[cause]}.")


_PURGE = Verb("purge", "purged", Ledger.purge_many, always_asks=True)


@commands.command(rich_help_panel=_PANEL)
@option_groups(arguments=BulkArguments, filter=p.parse_filter)
def purge(
    arguments: BulkArguments,
    filter: Filter,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Ended this long ago or more, such as 90d.", rich_help_panel=p.WHICH),
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="FLOW", help="Erase the config of this flow's old versions instead.")
    ] = None,
    note: p.Note = None,
) -> None:
    """Erase inputs, outputs, error text and notes, for good."""
    selects = bool(arguments.names_some or older_than or any(filter.values()))
    if config is None and selects:
        carry_out(_PURGE, arguments, {**filter, "older_than": older_than, "note": note})
    elif config is None:
        raise InvalidArgument("Say what to purge: ids, --label NAME=VALUE, --older-than 90d, or --config FLOW.")
    elif selects or arguments.dry_run or arguments.unchanged_since is not None:
        raise InvalidArgument("--config goes alone: with no ids, filter or --dry-run.")
    else:
        _purge_config(config, arguments.yes, note)


def _purge_config(flow: str, yes: bool, note: str | None) -> None:
    with open_for_writing() as ledger:
        versions = "every version" if ledger.flow(flow).deleted else "the superseded versions"
        if not yes and is_interactive():
            confirm(f"Erase the config of {versions} of {flow!r}?")
        through = ledger.purge_flow(flow, shared.by, note)
    if shared.json:
        print_json({"flow": flow, "purged_through": through})
    else:
        say(f"The config is erased up to version {through}." if through else "It has only its current version.")


def _source(file: str) -> File:
    return sys.stdin.buffer if file == "-" else file
