"""Commands that sum up the history, or replay it under another policy."""

from typing import TYPE_CHECKING, Annotated

import typer

from ...domain.times import plural, spoken_duration
from .execution_text import show_acts
from .ledgers import open_reader
from .options import shared
from .output import heading, moment, print_json, say, show, table, text
from .parsing import Export, Since, Until, parse_period
from .progress import progress_bars

if TYPE_CHECKING:
    from ...projections.reports.stats import Stats
    from ...projections.reports.what_if import WhatIf

commands = typer.Typer()

_ROWS_SHOWN, _EXAMPLES_SHOWN = 20, 5


@commands.command(rich_help_panel="Audit")
def stats(
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="Of this flow alone.")] = None,
    since: Since = None,
    until: Until = None,
    export: Export = None,
) -> None:
    """Failures by cause, what each rerun rescued, time to recovery, usage, and what needs a person."""
    with progress_bars() as progress, open_reader(export) as ledger:
        found = ledger.stats(flow, progress, **parse_period(since, until))
    (print_json if shared.json else _show_stats)(found)


@commands.command(rich_help_panel="Audit")
def actions(
    since: Since = None,
    until: Until = None,
    limit: Annotated[int | None, typer.Option("--limit", "-n", metavar="N", help="The most to print.")] = None,
    after: Annotated[int | None, typer.Option(metavar="POSITION", help="Go on after the last page.")] = None,
    export: Export = None,
) -> None:
    """List what people did or were refused, oldest first. With --by, one person's acts."""
    period = parse_period(since, until)
    with progress_bars() as progress, open_reader(export) as ledger:
        found = ledger.actions(shared.by, **period, limit=limit, after=after, zone=shared.zone, progress=progress)
    if shared.json:
        print_json(found)
    elif found:
        show_acts(found)
    else:
        say("No act matches." if shared.by or since or until or after else "Nobody has acted on this ledger yet.")


@commands.command("what-if", rich_help_panel="Audit")
def what_if(
    flow: Annotated[str, typer.Argument(help="The flow whose history is replayed.")],
    policy: Annotated[str, typer.Argument(metavar="FILE|PRESET", help="Such as policy.toml or fixed:3,10m.")],
    limit: Annotated[int | None, typer.Option(min=1, help="Examine only this many of the newest executions.")] = None,
    export: Export = None,
) -> None:
    """Replay real failures under another policy, and show which decisions would have differed."""
    from ..files.policies import find_policy

    other = find_policy(policy)
    with progress_bars() as progress, open_reader(export) as ledger:
        found = ledger.what_if(flow, other, limit, zone=shared.zone, progress=progress)
    (print_json if shared.json else _show_what_if)(found)


def _show_stats(found: "Stats") -> None:
    statuses = ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in found.by_status.items())
    say(text(plural(found.executions, "execution"), "bold"), f": {statuses}." if statuses else ".")
    say(f"Usage: {found.usage:,} (one for each success, in {plural(found.attempts, 'attempt')} in all).")
    if spread := found.time_to_recovery:
        median, p95, longest = map(spoken_duration, (spread.median, spread.p95, spread.longest))
        say(f"Recovered: {spread.executions:,} of the {found.ever_failed:,} that failed at least once.")
        say(f"Time to recovery: median {median}, 95% within {p95}, longest {longest}.")
    _section(
        "Failures",
        ("Flow", "Step", "Cause", "Failures", "Executions"),
        [
            (each.flow, each.step, f"{each.error} {each.error_status or ''}".strip(), each.failures, each.executions)
            for each in found.failures
        ],
    )
    _section(
        "Reruns",
        ("Rerun", "Ended", "Rescued", "By hand", "Success rate", "Share of all that failed"),
        [
            (each.rerun, each.ended, each.rescued, each.manual, f"{each.success_rate:.0%}", f"{each.share:.0%}")
            for each in found.rescues
        ],
    )
    _section(
        "Needs a person",
        ("Flow", "Status", "Reason", "Step", "Executions", "Since", "Oldest"),
        [
            (each.flow, each.status, each.reason, each.step, each.executions, moment(each.since), each.oldest)
            for each in found.needs_a_person
        ],
    )


def _show_what_if(found: "WhatIf") -> None:
    examined = plural(found.examined, "execution")
    say(text(f"{found.differing:,} of {examined}", "bold"), " examined would have gone differently.")
    if found.erased_at_once:
        erased = plural(found.erased_at_once, "execution")
        say(f"Its retention would erase {erased} that ended earlier, after seven days' notice.", style="yellow")
    _section(
        "The first decision that differs",
        ("Executions", "It was", "It would have been"),
        [(each.executions, each.was, each.would) for each in found.shifts],
    )
    for each in found.differences[:_EXAMPLES_SHOWN]:
        say()
        say(text(each.execution_id, "bold"), f", {moment(each.at)}")
        say(text("  Was:   ", "dim"), each.was_text)
        say(text("  Would: ", "dim"), each.would_text)
    if found.differing:
        say()
        say("Each replay stops there: what the steps would have done next is not known.", style="dim")


def _section(title: str, headings: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
    if rows:
        heading(title)
        show(table(headings, rows[:_ROWS_SHOWN]))
    if len(rows) > _ROWS_SHOWN:
        say(f"… and {len(rows) - _ROWS_SHOWN:,} more; --json has them all.", style="dim")
