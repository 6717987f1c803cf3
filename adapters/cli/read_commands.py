"""`list`, `show`, `why` and `due`. They change nothing, and create no ledger."""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from functools import cache
from typing import Annotated, Any

import typer

from ...domain.enums import LIVE, Reason, Status
from ...domain.errors import UnknownExecution
from ...domain.events import ChildrenStarted
from ...projections.views.records import Summary
from ..jsonable import jsonable
from ..ledger import Ledger
from ..ledger.reading import AsOf
from ..sql.queries.list_queries import Filter
from . import parsing as p
from .execution_text import show_facts, show_failure, show_timeline
from .exits import Exit
from .ledgers import open_reader
from .option_groups import option_groups
from .options import shared
from .output import complain, moment, print_json, say, show, table
from .words import NO_WORKER, cause, decision_text, relative, rerun_count, say_title, show_dated, status_text

commands = typer.Typer()

Limit = Annotated[int, typer.Option("--limit", "-n", metavar="N", help="The most to print.")]

_SAYS_IT_ALL = (Reason.RETRYABLE_ERROR, Reason.RESOLVED, Reason.CANCELLED)


@commands.command("list", rich_help_panel="Read")
@option_groups(filter=p.parse_filter)
def list_executions(
    filter: Filter,
    limit: Limit = 50,
    after: Annotated[int | None, typer.Option(metavar="POSITION", help="Go on after the last page.")] = None,
    oldest_first: Annotated[bool, typer.Option("--oldest-first", help="Reverse the order.")] = False,
    export: p.Export = None,
) -> None:
    """List executions, newest first."""
    with open_reader(export, lists=True) as ledger:
        if (flow := filter.get("flow")) is not None:
            ledger.flow(flow)
        page, now = ledger.list(limit=limit, after=after, oldest_first=oldest_first, **filter), ledger.now()
        more = len(page) == limit and ledger.list(limit=1, after=page[-1].position, oldest_first=oldest_first, **filter)
    if shared.json:
        print_json(page)
    elif page:
        rows = [
            (each.id, each.flow, status_text(each.status), relative(each.started_at, now), _detail(each, now))
            for each in page
        ]
        show(table(["ID", "FLOW", "STATUS", "STARTED", "DETAIL"], rows))
    else:
        say("No execution matches." if any(filter.values()) or after else "There are no executions yet.")
    if more and not shared.json:
        say(f"There are more. For the next page, add --after {page[-1].position}", style="dim", stderr=True)


def _detail(summary: Summary, now: datetime) -> str:
    due_at = summary.next_rerun_at
    rerun = f"rerun {rerun_count(summary)}, {'due ' * (due_at <= now)}{relative(due_at, now)}" if due_at else ""
    closed = summary.status is Status.RESOLVED
    reason = "" if closed or summary.reason in _SAYS_IT_ALL else summary.reason
    attempt = "its worker is lost" if summary.lost else "stopping" * summary.stopping
    return "; ".join(part for part in (cause(summary), rerun, reason, attempt) if part)


@commands.command("show", rich_help_panel="Read")
def show_executions(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The executions.")],
    at: p.At = None,
    export: p.Export = None,
) -> None:
    """Show what happens next to executions and why, and their timelines."""
    as_of, shown, is_any_unknown = p.parse_at(at), list[Any](), False
    with ExitStack() as stack:
        ledger = stack.enter_context(open_reader(export))
        # An export's lists take time to make, so they are made only for a parent.
        with_lists = cache(lambda: stack.enter_context(open_reader(export, lists=True)) if export else ledger)
        for id in dict.fromkeys(ids):
            try:
                shown.append(_show_one(ledger, with_lists, id, as_of, at, is_first=not shown))
            except UnknownExecution as error:
                if len(ids) == 1:
                    raise
                complain(str(error))
                is_any_unknown = True
    if shared.json:
        print_json(shown if len(ids) > 1 else shown[0])
    if is_any_unknown:
        raise typer.Exit(Exit.NOT_FOUND)


def _show_one(
    ledger: Ledger, with_lists: Callable[[], Ledger], id: str, as_of: AsOf, at: str | None, is_first: bool
) -> Any:
    """Prints it, or else returns its JSON."""
    entries = ledger.timeline(id, as_of, zone=shared.zone)
    execution = ledger.get(id, entries[-1].position, zone=shared.zone)  # The same moment, though workers go on.
    next_step = ledger.outlook(id, as_of, zone=shared.zone).next
    has_stopped = execution.undoing or execution.status not in LIVE
    standing = ledger.plan(id).undoes if as_of is None and has_stopped else []
    is_parent = as_of is None and any(entry.event == ChildrenStarted.__name__ for entry in entries)
    children = with_lists().count_by_status(parent=id) if is_parent else {}
    if shared.json:
        return jsonable(execution) | {
            "next": next_step,
            "children": children,
            "standing": standing,
            "timeline": entries,
        }
    if not is_first:
        say()
    say_title(execution.id, execution.status)
    say(next_step)
    say()
    show_facts(execution, standing, children, ledger.now() if as_of is None else None, at)
    show_failure(execution.failure)
    return show_timeline(entries)


@commands.command(rich_help_panel="Read")
def why(id: p.Id, at: p.At = None, export: p.Export = None) -> None:
    """Say why an execution was rerun, or was not: every decision, oldest first."""
    with open_reader(export) as ledger:
        decisions = ledger.why(id, as_of := p.parse_at(at), zone=shared.zone)
        if shared.json:
            return print_json(decisions)
        execution, next_step = ledger.get(id, as_of), ledger.outlook(id, as_of, zone=shared.zone).next
    say_title(execution.id, execution.status)
    if decisions:
        say()
        show_dated((decision.at, decision_text(decision)) for decision in decisions)
    if not decisions or next_step != decisions[-1].text:
        say()
        say(next_step if decisions else f"No rerun has been decided on. {next_step}")
    return None


@commands.command(rich_help_panel="Read")
def due(
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="Of this flow.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Due by this time, such as now or 'in 1h'.")] = None,
    limit: Limit = 50,
    at: p.At = None,
    export: p.Export = None,
) -> None:
    """List pending reruns, soonest first."""
    as_of, by = p.parse_at(at), None if until is None else p.parse_time(until, ahead=True)
    with open_reader(export, lists=True) as ledger:
        if flow is not None:
            ledger.flow(flow)
        pending = ledger.due(flow=flow, until=by, limit=limit, at=as_of)
        now = as_of if isinstance(as_of, datetime) else None if as_of is not None else ledger.now()
        unattended = as_of is None and export is None and not ledger.workers()
    if shared.json:
        return print_json(pending)
    if not pending:
        return say("No rerun is pending." if until is None else "No rerun is due by then.")
    rows = [(moment(each.next_rerun_at), each.id, each.flow, _due_detail(each, now)) for each in pending]
    show(table([f"DUE ({shared.zone})", "ID", "FLOW", "RERUN"], rows))
    if len(pending) == limit:
        say(f"These are the first {limit:,}. --limit shows more.", style="dim", stderr=True)
    if unattended:
        say(NO_WORKER, stderr=True)
    return None


def _due_detail(summary: Summary, now: datetime | None) -> str:
    when = f", {relative(summary.next_rerun_at, now)}" if now and summary.next_rerun_at else ""
    reason = "" if summary.reason in _SAYS_IT_ALL else summary.reason
    return "; ".join(part for part in (rerun_count(summary) + when, cause(summary), reason) if part)
