"""`cancel`, `resolve`, `undo`, `preserve` and `release`, by ids or by filter; `signal` and `set-label`."""

from typing import Annotated, Any

import typer

from ...domain.errors import InvalidArgument
from ...domain.names import parse_labels
from ..ledger import Ledger
from ..sql.queries.list_queries import Filter
from . import parsing as p
from .acting import BulkArguments, Verb, carry_out
from .ledgers import open_for_writing
from .option_groups import option_groups
from .options import shared
from .output import print_json, say

commands = typer.Typer()

_CANCEL = Verb("cancel", "cancelled", Ledger.cancel_many)
_RESOLVE = Verb("resolve", "resolved", Ledger.resolve_many)
_PRESERVE = Verb("preserve", "preserved", Ledger.preserve_many)
_RELEASE = Verb("release", "released", Ledger.release_many)
_UNDO = Verb("undo", "granted", Ledger.undo_many, needs_worker=True, always_asks=True)


@option_groups(filter=p.parse_filter)
def bulk_options(
    filter: Filter,
    everything: Annotated[bool, typer.Option("--all", help="Every execution.", rich_help_panel=p.WHICH)] = False,
    note: p.Note = None,
    per_second: Annotated[float | None, typer.Option(metavar="N", help="At most N executions a second.")] = None,
) -> dict[str, Any]:
    return {**filter, "everything": everything, "note": note, "per_second": per_second}


def act_on_selection(verb: Verb, arguments: BulkArguments, options: dict[str, Any], flows: str | None = None) -> None:
    if not (arguments.names_some or any(options.get(key) for key in ("everything", *Filter.__annotations__))):
        raise InvalidArgument(f"Say what to {verb.name}: ids, a filter such as --status failed, or --all.")
    carry_out(verb, arguments, options, flows)


@commands.command(rich_help_panel="Act")
@option_groups(arguments=BulkArguments, options=bulk_options)
def cancel(arguments: BulkArguments, options: dict[str, Any]) -> None:
    """Stop live executions before their next step."""
    act_on_selection(_CANCEL, arguments, options)


@commands.command(rich_help_panel="Act")
@option_groups(arguments=BulkArguments, options=bulk_options)
def resolve(arguments: BulkArguments, options: dict[str, Any]) -> None:
    """Close failed executions for good."""
    act_on_selection(_RESOLVE, arguments, options)


@commands.command(rich_help_panel="Act")
@option_groups(arguments=BulkArguments, options=bulk_options)
def undo(arguments: BulkArguments, options: dict[str, Any], command_id: p.CommandId = None) -> None:
    """Run the undo steps of executions that failed, were cancelled or are partial."""
    act_on_selection(_UNDO, arguments, {**options, "command_id": command_id})


@commands.command(rich_help_panel="Act")
@option_groups(arguments=BulkArguments, options=bulk_options)
def preserve(arguments: BulkArguments, options: dict[str, Any]) -> None:
    """Put executions under a legal hold: no purge or retention erases them."""
    act_on_selection(_PRESERVE, arguments, options)


@commands.command(rich_help_panel="Act")
@option_groups(arguments=BulkArguments, options=bulk_options)
def release(arguments: BulkArguments, options: dict[str, Any]) -> None:
    """End legal holds. A retention that has passed then erases those executions."""
    act_on_selection(_RELEASE, arguments, options)


@commands.command(rich_help_panel="Act")
def signal(
    id: p.Id,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal, which is the name of the step that waits.")],
    payload: Annotated[
        str | None, typer.Argument(metavar="[PAYLOAD]", help="That step's output, as JSON or @FILE.")
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="TEXT", help="A signal that repeats a key does nothing.")] = None,
    note: p.Note = None,
) -> None:
    """Send an execution a signal. One that comes early is kept."""
    value = p.parse_value(payload, "The payload")
    with open_for_writing() as ledger:
        done = ledger.signal(id, name, value, key, by=shared.by, note=note)
        next_step = ledger.outlook(id, zone=shared.zone).next
    if shared.json:
        print_json({"id": id, "already_done": not done, "next": next_step})
    elif done:
        say(f'"{id}" has the signal "{name}". {next_step}')
    else:
        say(f'"{id}" has had a signal with that key already. Nothing was changed.')


@commands.command(rich_help_panel="Act")
def set_label(
    id: p.Id,
    label: Annotated[str, typer.Argument(metavar="NAME=VALUE", help="The label; with --remove, its name alone.")],
    remove: Annotated[bool, typer.Option("--remove", help="Take the label off.")] = False,
    note: p.Note = None,
) -> None:
    """Add, change or remove a label of an execution."""
    [(name, value)] = [(label, None)] if remove else (parse_labels([label]) or {}).items()
    with open_for_writing() as ledger:
        done = ledger.set_label(id, name, value, shared.by, note)
        labels = ledger.get(id).labels
    if shared.json:
        print_json({"id": id, "labels": labels, "already_done": not done})
    else:
        state = f"no label {name}" if remove else f"the label {label}"
        say(f'"{id}" has {state}' + ("." if done else " already. Nothing was changed."))
