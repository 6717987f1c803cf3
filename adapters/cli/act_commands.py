"""`rerun`, `cancel` and `resolve`: each by ids or by filter."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer

from ...domain.errors import InvalidArgument
from ...domain.times import plural
from ...scheduler.commands.executions import UNKNOWN_EXECUTION, BulkResult
from ..ledger import Ledger
from . import parsing as p
from .exits import Exit
from .ledgers import open_for_reading, open_for_writing
from .options import shared
from .output import confirm, print_json, say, show, someone_is_there, table, text, without_passwords
from .words import NO_WORKER

commands = typer.Typer()


@dataclass(frozen=True)
class Verb:
    name: str
    done: str
    help: str
    act: Callable[..., list[BulkResult]]
    always_asks: bool = False  # Even about executions that were named one by one.


def _add_command(verb: Verb) -> None:
    @commands.command(verb.name, help=verb.help, rich_help_panel="Act")
    def command(
        ids: Annotated[list[str] | None, typer.Argument(metavar="ID...", help="The executions.")] = None,
        flow: p.FlowOption = None,
        status: p.StatusOption = None,
        step: p.StepOption = None,
        error: p.ErrorOption = None,
        label: p.LabelOption = None,
        since: p.SinceOption = None,
        until: p.UntilOption = None,
        everything: Annotated[
            bool, typer.Option("--all", help="Every execution.", rich_help_panel="Which executions")
        ] = False,
        note: Annotated[str | None, typer.Option(metavar="TEXT", help="A note for the record.")] = None,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen; change nothing.")] = False,
        per_second: Annotated[float | None, typer.Option(metavar="N", help="Act on at most N a second.")] = None,
        yes: p.Yes = False,
    ) -> None:
        filter = p.parse_filter(flow, status, step, error, label, since, until)
        if not (ids or everything or any(filter.values())):
            raise InvalidArgument(f"Say what to {verb.name}: ids, a filter such as --status failed, or --all.")
        options = {**filter, "everything": everything, "note": note, "per_second": per_second}
        carry_out(verb, ids, options, dry_run, yes)


def carry_out(verb: Verb, ids: list[str] | None, options: dict[str, Any], dry_run: bool, yes: bool) -> None:
    """Asks a person first, prints each result as it is committed, and exits. `options` go to `verb.act`."""
    options = {"zone": shared.zone, "by": shared.by, **options}
    with open_for_reading() if dry_run else open_for_writing() as ledger:
        chosen = ids or None
        if not (dry_run or yes) and someone_is_there():
            chosen = _agree(verb, verb.act(ledger, chosen, dry_run=True, **options), named=bool(ids))
        results: list[BulkResult] = []

        def report(piece: list[BulkResult], selected: int) -> None:
            piece = [_masked(result) if result.reason == UNKNOWN_EXECUTION else result for result in piece]
            results.extend(piece)
            if not shared.json:
                _show_results(verb, piece, dry_run)

        try:
            verb.act(ledger, chosen, dry_run=dry_run, progress=report, **options)
        finally:  # What was committed before an interruption stands, so it is reported.
            if shared.json:
                print_json(results)
        unattended = verb.name == "rerun" and not dry_run and not ledger.workers()
    if not shared.json:
        _sum_up(verb, results, dry_run)
        if unattended and any(result.done for result in results):
            say(NO_WORKER, stderr=True)
    raise typer.Exit(_exit_for(results, dry_run))


def _agree(verb: Verb, preview: list[BulkResult], named: bool) -> list[str]:
    """Returns the ids that were agreed to, so that none is added between the question and the answer."""
    count = sum(result.done for result in preview)
    repeats = Counter(step for result in preview for step in result.repeats)
    if count and (repeats or verb.always_asks or not named):
        for step, times in repeats.items():
            where = f" in {plural(times, 'execution')}" if count > 1 else ""
            say(f'Step "{step}" succeeded and will run again{where}, which can make duplicates.', style="yellow")
        refused = f" ({len(preview) - count:,} more will be refused)" if count < len(preview) else ""
        confirm(f"{verb.name.capitalize()} {plural(count, 'execution')}{refused}?")
    return [result.id for result in preview]


def _masked(result: BulkResult) -> BulkResult:
    """What was taken for an id may be a URL whose --db was forgotten."""
    return replace(result, id=without_passwords(result.id), text=without_passwords(result.text))


def _show_results(verb: Verb, results: list[BulkResult], dry_run: bool) -> None:
    done = text(f"would be {verb.done}" if dry_run else verb.done, "green")
    rows = [(each.id, done if each.done else text(each.reason, "red"), each.text) for each in results]
    show(table([], rows, header=False))


def _sum_up(verb: Verb, results: list[BulkResult], dry_run: bool) -> None:
    refusals = Counter(result.reason for result in results if not result.done)
    if not results:
        say("No execution matches.")
    elif len(results) > 1:
        would = "would be " if dry_run else ""
        reasons = ", ".join(f"{times:,} {reason}" for reason, times in refusals.most_common())
        refused = f"; {refusals.total():,} {would}refused ({reasons})" if refusals else ""
        say()
        say(f"{len(results) - refusals.total():,} {would}{verb.done}{refused}.", style="bold")
    if results and dry_run:
        say("This was a dry run. Nothing was changed.", style="dim")


def _exit_for(results: list[BulkResult], dry_run: bool) -> Exit:
    refusals = {result.reason for result in results if not result.done}
    if UNKNOWN_EXECUTION in refusals:
        return Exit.NOT_FOUND
    return Exit.REFUSED if refusals and not dry_run else Exit.OK


_add_command(Verb("rerun", "granted", "Rerun executions by hand, by id or by filter.", Ledger.rerun_many))
_add_command(Verb("cancel", "cancelled", "Stop live executions before their next step.", Ledger.cancel_many))
_add_command(Verb("resolve", "resolved", "Close failed executions for good.", Ledger.resolve_many))
