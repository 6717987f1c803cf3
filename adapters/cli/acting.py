"""Carrying out an act on many executions: choosing them, asking a person, and telling the results."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError

from ...domain.errors import InvalidArgument
from ...domain.times import plural
from ...domain.wording.plans import plan_text
from ...scheduler.commands.executions import ALREADY_DONE, INVALID_CORRECTION, UNKNOWN_EXECUTION, BulkResult
from ..files.text import read_text
from ..ledger import Ledger
from ..ledger.bulk import Selection
from ..ledger.previews import held_to, mark_of
from . import parsing as p
from .exits import Exit
from .flow_code import load_code
from .ledgers import open_for_reading, open_for_writing
from .options import shared
from .output import confirm, is_interactive, print_json, say, show, table, text, without_passwords
from .words import NO_WORKER, when

_MOST_PLANS_SHOWN = 10
_MAX_PREVIEW_BYTES = 1024**3


@dataclass(frozen=True)
class Verb:
    name: str
    done: str
    act: Callable[..., list[BulkResult]]
    needs_worker: bool = False  # It only makes work due.
    paced_by_ledger: bool = False
    always_asks: bool = False  # Even about executions that were named one by one.


@dataclass(frozen=True)
class BulkArguments:
    """The options of every act on many."""

    ids: Annotated[list[str] | None, typer.Argument(metavar="ID...", help="The executions.")] = None
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen; change nothing.")] = False
    preview: Annotated[
        Path | None,
        typer.Option(
            "--confirm", metavar="FILE", help="Act on those that this `--dry-run --json` accepted, if unchanged."
        ),
    ] = None
    unchanged_since: Annotated[
        str | None, typer.Option(metavar="MARK", help="Leave alone any that changed after the dry run that printed it.")
    ] = None
    yes: p.Yes = False

    @property
    def names_some(self) -> bool:
        return bool(self.ids or self.preview)

    def previewed(self) -> list[BulkResult]:
        if self.preview is None:
            return []
        if self.ids or self.unchanged_since is not None:
            raise InvalidArgument("--confirm takes the place of ids and of --unchanged-since. Leave those out.")
        return _read_preview(self.preview)


def carry_out(verb: Verb, arguments: BulkArguments, options: dict[str, Any], flows: str | None = None) -> None:
    """Asks a person first, prints each result as it is committed, and exits. `options` go to `verb.act`."""
    options = {"zone": shared.zone, "by": shared.by, **options}
    previewed, dry_run = arguments.previewed(), arguments.dry_run
    chosen: Selection = previewed if arguments.preview else arguments.ids or None
    results: list[BulkResult] = []

    def report(piece: list[BulkResult], selected: int = 0) -> None:
        piece = [_masked(result) if result.reason == UNKNOWN_EXECUTION else result for result in piece]
        results.extend(piece)
        if not shared.json:
            _show_results(verb, piece, dry_run)

    with open_for_reading() if dry_run else open_for_writing() as ledger:
        options |= held_to(arguments.unchanged_since, verb.name, arguments.ids or None, options, ledger.now())
        load_code(flows, ledger)
        if not (dry_run or arguments.yes) and is_interactive():
            preview = verb.act(ledger, chosen, dry_run=True, **options)
            if _was_asked(verb, preview, is_named=bool(arguments.ids)):
                chosen = preview
                report([result for result in preview if not result.done])
            else:  # Refusals go on record, so they are asked for too.
                chosen = [result.id for result in preview]
            if preview and options["unchanged_since"] is None:
                options["unchanged_since"] = preview[0].as_of
        try:
            verb.act(ledger, chosen, dry_run=dry_run, progress=report, **options)
        finally:  # What was committed before an interruption stands, so it is reported.
            if shared.json:
                print_json(results)
        if not shared.json:
            _sum_up(verb, results, dry_run)
            _say_what_follows(verb, results, arguments, ledger, options)
    raise typer.Exit(_exit_for(results, dry_run))


def _read_preview(path: Path) -> list[BulkResult]:
    problem = f"{path} is not the output of a dry run. Make it with `--dry-run --json > FILE`."
    try:
        with path.open("rb") as file:
            results = TypeAdapter(list[BulkResult]).validate_json(read_text(file, _MAX_PREVIEW_BYTES))
    except (ValidationError, InvalidArgument):
        raise InvalidArgument(problem) from None
    if any(result.as_of is None for result in results):
        raise InvalidArgument(problem)
    return results


def _was_asked(verb: Verb, preview: list[BulkResult], is_named: bool) -> bool:
    """False if there is nothing to ask. A "no" ends the command."""
    accepted = [result for result in preview if result.done]
    may_duplicate = any(result.repeats or result.added for result in accepted)
    if not accepted or (is_named and not (may_duplicate or verb.always_asks)):
        return False
    _show_plans(accepted)
    left = f" ({len(preview) - len(accepted):,} more will be left alone)" if len(accepted) < len(preview) else ""
    confirm(f"{verb.name.capitalize()} {plural(len(accepted), 'execution')}{left}?")
    return True


def _show_plans(results: list[BulkResult]) -> None:
    """Each plan once, with the number that have it. Those that may make duplicates come first."""
    plans = Counter(
        (bool(it.repeats or it.added), (it.runs, it.reuses, it.given, it.repeats, it.conditional, it.removed, it.added))
        for it in results
        if it.runs or it.reuses or it.given
    )
    ordered = sorted(plans.most_common(), key=lambda counted: not counted[0][0])
    for (may_duplicate, steps), times in ordered[:_MOST_PLANS_SHOWN]:
        which = f"{plural(times, 'execution')}: " if len(results) > 1 else ""
        say(which, plan_text(*steps), style="yellow" if may_duplicate else "")
    if len(ordered) > _MOST_PLANS_SHOWN:
        say(f"… and {plural(len(ordered) - _MOST_PLANS_SHOWN, 'other plan')}. A dry run has that of each execution.")


def _masked(result: BulkResult) -> BulkResult:
    """What was taken for an id may be a URL whose --db was forgotten."""
    return replace(result, id=without_passwords(result.id), text=without_passwords(result.text))


def _is_refused(result: BulkResult) -> bool:
    return not result.done and result.reason != ALREADY_DONE


def _show_results(verb: Verb, results: list[BulkResult], dry_run: bool) -> None:
    done = text(f"would be {verb.done}" if dry_run else verb.done, "green")
    rows = [
        (
            each.id,
            done if each.done else text(each.reason, "red" if _is_refused(each) else "dim"),
            (dry_run and each.forecast) or each.text,
        )
        for each in results
    ]
    show(table([], rows, header=False))


def _sum_up(verb: Verb, results: list[BulkResult], dry_run: bool) -> None:
    accepted = [result for result in results if result.done]
    refusals = Counter(result.reason for result in results if _is_refused(result))
    if not results:
        say("No execution matches.")
    elif len(results) > 1:
        would = "would be " if dry_run else ""
        parts = [f"{len(accepted):,} {would}{verb.done}"]
        if needless := len(results) - len(accepted) - refusals.total():
            parts.append(f"{needless:,} already done")
        if refusals:
            reasons = ", ".join(f"{times:,} {reason}" for reason, times in refusals.most_common())
            parts.append(f"{refusals.total():,} {would}refused ({reasons})")
        say()
        say("; ".join(parts) + ".", style="bold")
        if len(accepted) > 1:
            _show_plans(accepted)


def _say_what_follows(
    verb: Verb, results: list[BulkResult], arguments: BulkArguments, ledger: Ledger, options: dict[str, Any]
) -> None:
    dry_run = arguments.dry_run
    accepted, is_paced = [result for result in results if result.done], options.get("per_second") is not None
    if is_paced and verb.paced_by_ledger and (last := max(filter(None, (it.due_at for it in accepted)), default=None)):
        say(
            f"The ledger keeps the pace. The last one {'would be' if dry_run else 'is'} due {when(last, ledger.now())}."
        )
    if dry_run and results:
        mark = mark_of(results, verb.name, arguments.ids or None, options)
        advice = f" To act only on what is still as shown, add --unchanged-since {mark}" * bool(accepted)
        say(f"This was a dry run. Nothing was changed.{advice}", style="dim")
    elif accepted and verb.needs_worker and not ledger.workers():
        say(NO_WORKER, stderr=True)


def _exit_for(results: list[BulkResult], dry_run: bool) -> Exit:
    refusals = {result.reason for result in results if _is_refused(result)}
    if UNKNOWN_EXECUTION in refusals:
        return Exit.NOT_FOUND
    if INVALID_CORRECTION in refusals:
        return Exit.BAD_INPUT
    return Exit.REFUSED if refusals and not dry_run else Exit.OK
