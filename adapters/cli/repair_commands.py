"""`plan`, `rerun` and `replay`."""

from typing import Annotated, Any

import typer

from ...domain.errors import InvalidArgument
from ...domain.flow.steps import UNDO
from ...projections.views.plan import Plan
from ..ledger import Ledger
from ..ledger.repairing import Correction
from . import parsing as p
from .act_commands import act_on_selection, bulk_options
from .acting import BulkArguments, Verb, carry_out
from .flow_code import FlowsOption, load_code
from .ledgers import open_reader
from .option_groups import option_groups
from .options import shared
from .output import fields, print_json, say, show, text

commands = typer.Typer()

_RERUN = Verb("rerun", "granted", Ledger.rerun_many, needs_worker=True, paced_by_ledger=True)
_REPLAY = Verb("replay", "replayed", Ledger.replay_many, needs_worker=True, paced_by_ledger=True)


def _option(name: str, help: str, metavar: str | None = None) -> object:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel="Corrections")


CorrectionsFile = Annotated[
    str | None, _option("--corrections", "Corrections by id, as JSON or JSON Lines; - is stdin.", "FILE")
]


def _replay_correction(
    from_step: Annotated[str | None, _option("--from-step", "Run this step and all after it.", "STEP")] = None,
    input: Annotated[str | None, _option("--input", "The whole input from here on, or @FILE.", "JSON")] = None,
) -> Correction:
    value = p.parse_value(input, "--input")
    if input is not None and value is None:
        raise InvalidArgument("--input is null. Give the whole input, or leave the option out to keep it.")
    return Correction(from_step=from_step, input=value)


@option_groups(correction=_replay_correction)
def _rerun_correction(
    correction: Correction,
    outputs: Annotated[
        str | None, _option("--outputs", "Results by step, which then do not run; or @FILE.", "JSON")
    ] = None,
    new_keys: Annotated[bool, _option("--new-keys", "Give the steps new idempotency keys.")] = False,
) -> Correction:
    results = p.parse_value(outputs, "--outputs")
    if outputs is not None and not isinstance(results, dict):
        raise InvalidArgument("""--outputs is an object from steps to their results, such as '{"email": null}'.""")
    return correction | Correction(outputs=results, new_keys=new_keys)


@commands.command(rich_help_panel="Read")
@option_groups(correction=_rerun_correction)
def plan(
    id: p.Id,
    correction: Correction,
    replay: Annotated[bool, typer.Option("--replay", help="Plan a replay, not a rerun.")] = False,
    flows: FlowsOption = None,
    export: p.Export = None,
) -> None:
    """Say what a rerun or a replay would run, reuse and repeat."""
    with open_reader(export) as ledger:
        load_code(flows, ledger)
        planned = ledger.plan(id, replay=replay, zone=shared.zone, **correction)
    if shared.json:
        return print_json(planned)
    verdict = text(f"refused ({planned.refusal})", "red") if planned.refusal else text("granted", "green")
    say(text(id, "bold"), f"  A {'replay' if replay else 'rerun'} would be ", verdict, ", with these words:")
    say(planned.text)
    return _show_steps(planned)


def _show_steps(planned: Plan) -> None:
    is_undoing = any(step.startswith(UNDO) for step in (*planned.runs, *planned.given))
    rows = [
        ("Reuses", planned.reuses, ""),
        ("Given by hand", planned.given, ""),
        ("Runs", planned.runs, ""),
        ("Only if a filter or a route allows", planned.conditional, ""),
        ("Repeats", planned.repeats, "yellow"),
        ("Succeeded, and gone from the flow", planned.removed, "yellow"),
        ("New, and may be the same effect", planned.added, "yellow"),
        ("An undo would instead take back", [] if is_undoing else planned.undoes, ""),
        ("May stand even after an undo", planned.uncertain, "yellow"),
    ]
    if any(steps for _, steps, _ in rows):
        say()
        show(fields(*((name, text(", ".join(steps), style)) for name, steps, style in rows)))


@commands.command(rich_help_panel="Act")
@option_groups(arguments=BulkArguments, options=bulk_options, correction=_rerun_correction)
def rerun(
    arguments: BulkArguments,
    options: dict[str, Any],
    correction: Correction,
    corrections: CorrectionsFile = None,
    command_id: p.CommandId = None,
    flows: FlowsOption = None,
) -> None:
    """Rerun executions by hand: as they are, from a step, or with corrected data."""
    _repair(_RERUN, arguments, {**options, **correction, "command_id": command_id}, corrections, flows)


@commands.command(rich_help_panel="Act")
@option_groups(arguments=BulkArguments, options=bulk_options, correction=_replay_correction)
def replay(
    arguments: BulkArguments,
    options: dict[str, Any],
    correction: Correction,
    corrections: CorrectionsFile = None,
    new_id: Annotated[str | None, typer.Option(metavar="ID", help="The new execution's id, for one ID.")] = None,
    command_id: p.CommandId = None,
    flows: FlowsOption = None,
) -> None:
    """Start new executions from ones at rest, also from those that succeeded."""
    if new_id is not None and len(arguments.ids or ()) != 1:
        raise InvalidArgument("--new-id is for one execution. Name exactly one id.")
    new_ids = None if new_id is None else dict.fromkeys(arguments.ids or (), new_id)
    _repair(
        _REPLAY, arguments, {**options, **correction, "command_id": command_id, "new_ids": new_ids}, corrections, flows
    )


def _repair(
    verb: Verb, arguments: BulkArguments, options: dict[str, Any], corrections: str | None, flows: str | None
) -> None:
    if corrections is None:
        act_on_selection(verb, arguments, options, flows)
    else:
        from ..files.corrections import read_corrections

        with p.opened(corrections) as (file, name):
            options["corrections"] = read_corrections(file, name, is_replay=verb is _REPLAY)
        carry_out(verb, arguments, options, flows)
