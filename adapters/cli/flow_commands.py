"""`flow …`, and `pause` and `resume` for the whole ledger."""

from collections.abc import Callable
from typing import Annotated

import typer
from rich.text import Text

from ...domain.times import short_duration, spoken_span
from ...projections.views.records import FlowInfo, PauseInfo
from ..ledger import Ledger
from ..sql.queries.list_queries import by_flow_and_status
from . import parsing as p
from .ledgers import open_for_writing, open_reader
from .options import shared
from .output import compact, confirm, fields, heading, is_interactive, print_json, say, show, table, text
from .policy_commands import FlowName, policy_origin, say_deferred_erasure, show_policy
from .step_text import step_text
from .words import counts_text, show_dated, when

commands = typer.Typer()
group = typer.Typer(help="List flows, read their history, pause them, switch them off and on.")


@group.command("list")
def list_flows(export: p.Export = None) -> None:
    """List the flows, with their executions by status."""
    with open_reader(export, lists=True) as ledger:
        flows, pause = ledger.flows(), _pause_of_workers(ledger)
        counts = by_flow_and_status(ledger.counts())
    if shared.json:
        print_json([vars(flow) | {"executions": counts[flow.name]} for flow in flows])
    elif flows:
        rows = [(f.name, f.version, _state(f, pause), f.policy.name, counts_text(counts[f.name])) for f in flows]
        show(table(["FLOW", "VERSION", "STATE", "POLICY", "EXECUTIONS"], rows))
    else:
        say("There are no flows yet. `rerun-ledger worker MODULE:ATTR` registers yours.")
    if pause and not shared.json:
        _say_paused(pause)


def _pause_of_workers(ledger: Ledger) -> PauseInfo | None:
    return next((each for each in ledger.pauses() if each.flow is None), None)


def _say_paused(pause: PauseInfo) -> None:
    who = f"{pause.by} paused them at {when(pause.at, None)}."
    say(f"Workers are paused for the whole ledger, until `rerun-ledger resume`. {who}", style="yellow")


def _state(flow: FlowInfo, pause: PauseInfo | None) -> Text:
    if flow.deleted:
        return text("deleted", "dim")
    if not flow.switched_on:
        return text("off, paused" if flow.paused else "off", "red")
    if flow.paused or pause:
        return text("paused" if flow.paused else "workers paused", "yellow")
    return text("breaker open", "yellow") if flow.breaker_open else text("on", "green")


@group.command("show")
def show_flow(name: FlowName, at: p.At = None, export: p.Export = None) -> None:
    """Show a flow's steps and policy."""
    with open_reader(export) as ledger:
        flow, pause = ledger.flow(name, p.parse_at(at)), None if at else _pause_of_workers(ledger)
    if shared.json:
        return print_json(flow)
    say(text(flow.name, "bold"), f"  version {flow.version}, ", _state(flow, pause))
    if pause:
        _say_paused(pause)
    say()
    schedule = flow.definition.schedule
    runs = schedule and (
        f"every {short_duration(schedule.every)}" if schedule.every else f"{schedule.cron} ({schedule.zone})"
    )
    show(
        fields(
            ("Paused", flow.paused_at and f"by {flow.paused_by}, at {when(flow.paused_at, None)}"),
            ("Trigger", flow.definition.trigger),
            ("Schedule", runs),
            ("Lookup", ", ".join(flow.definition.lookup)),
            ("Config", "withheld" if flow.withheld else flow.config and compact(flow.config)),
        )
    )
    heading("Steps")
    steps = enumerate(flow.definition.steps, 1)
    rows = [(text(place, "dim"), step.name, step_text(step, flow.params)) for place, step in steps]
    show(table([], rows, header=False))
    say()
    show_policy(flow.policy, policy_origin(flow))
    return say_deferred_erasure(flow)


@group.command()
def history(name: FlowName, export: p.Export = None) -> None:
    """Show a flow's edits and switches, with what each edit changed."""
    with open_reader(export) as ledger:
        entries = ledger.flow_history(name, zone=shared.zone)
    if shared.json:
        return print_json(entries)
    rows = []
    for entry in entries:
        words = Text.assemble(text(entry.text), text(f" By {entry.by}.", "dim"))
        if entry.note:
            words.append_text(text(f" Note: {entry.note}", "italic"))
        changes = [text(change.text, "cyan") for change in entry.changes]
        rows.append((entry.at, text(f"#{entry.position}", "dim"), Text("\n").join([words, *changes])))
    return show_dated(rows)


@group.command("off")
def switch_off(name: FlowName, note: p.Note = None) -> None:
    """Switch a flow off. New executions stay queued."""
    flow = _act(Ledger.switch_off, name, note)
    fate = "dropped" if flow.policy.when_switched_off == "drop" else "held"
    _report(flow, f"is off. New executions stay queued, and automatic reruns that come due are {fate}.")


@group.command("on")
def switch_on(name: FlowName, note: p.Note = None) -> None:
    """Switch a flow on again."""
    flow = _act(Ledger.switch_on, name, note)
    _report(flow, "is on, but still paused." if flow.paused else "is on.")


@group.command("pause")
def pause_flow(name: FlowName, note: p.Note = None) -> None:
    """Hold all of a flow's work, manual reruns too. No slot is dropped."""
    flow = _act(Ledger.pause_flow, name, note)
    words = "is paused until `rerun-ledger flow resume`. Attempts under way go on, and nothing else starts."
    if deadline := flow.policy.give_up_after:
        words += f" Automatic reruns are still called off {spoken_span(deadline)} after their first failure."
    _report(flow, words)


@group.command("resume")
def resume_flow(name: FlowName, note: p.Note = None) -> None:
    """Let a paused flow go on."""
    flow = _act(Ledger.resume_flow, name, note)
    _report(flow, "is resumed." if flow.switched_on else "is resumed, but still switched off.")


@group.command()
def delete(name: FlowName, yes: p.Yes = False, note: p.Note = None) -> None:
    """Delete a flow for good. Its history stays."""

    def act(ledger: Ledger, name: str, by: str | None, note: str | None) -> None:
        if not ledger.flow(name).deleted and not yes and is_interactive():
            confirm(f'Delete "{name}" for good, and call off its pending reruns and queued executions?')
        ledger.delete_flow(name, by, note)

    _report(_act(act, name, note), "is deleted, and nothing of it runs again. Its history stays.")


@group.command("confirm-retention")
def confirm_retention(
    name: FlowName,
    executions: Annotated[int, typer.Argument(help="How many it would erase, as `flow show` says.")],
    note: p.Note = None,
) -> None:
    """Let a new retention erase now what it would have erased at once."""
    flow = _act(lambda ledger, name, by, note: ledger.confirm_retention(name, executions, by, note), name, note)
    _report(flow, "no longer keeps executions past its retention. A worker erases them.")


def _act(action: Callable[[Ledger, str, str | None, str | None], None], name: str, note: str | None) -> FlowInfo:
    with open_for_writing() as ledger:
        action(ledger, name, shared.by, note)
        return ledger.flow(name)


def _report(flow: FlowInfo, words: str) -> None:
    if shared.json:
        print_json(flow)
    else:
        say(f'Flow "{flow.name}" {words}')


@commands.command(rich_help_panel="Act")
def pause(note: p.Note = None) -> None:
    """Make every worker take no new work. Attempts under way go on."""
    _set_paused(Ledger.pause, note, "Workers are paused until `rerun-ledger resume`. Attempts under way go on.")


@commands.command(rich_help_panel="Act")
def resume(note: p.Note = None) -> None:
    """Let paused workers go on."""
    _set_paused(Ledger.resume, note, "Workers are taking work again.")


def _set_paused(action: Callable[[Ledger, str | None, str | None], None], note: str | None, words: str) -> None:
    with open_for_writing() as ledger:
        action(ledger, shared.by, note)
        if shared.json:
            print_json({"paused": ledger.is_paused()})
        else:
            say(words)
