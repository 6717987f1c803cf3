"""`demo`, `worker`, `start` and `migrate`."""

import os
import sys
from contextlib import closing
from datetime import timedelta
from enum import StrEnum
from typing import Annotated

import sqlalchemy as sa
import typer

from ...domain.errors import InvalidArgument
from ...domain.names import parse_labels
from ...domain.times import parse_duration, plural, seconds_or_duration
from ...scheduler.worker.pools import DEFAULT_THREADS
from ..following.targets import ALERT_VARIABLE
from ..ledger.archiving import Archiving
from ..ledger.core import system_user
from ..ledger.working import DEFAULT_CONCURRENCY, DEFAULT_GRACE_SECONDS
from ..sql.opening import connect_to, create_ledger
from ..sql.schema import FORMAT
from . import parsing as p
from .flow_code import FlowsOption, load_code
from .ledgers import database, open_for_writing
from .options import shared
from .output import print_json, say
from .policy_commands import FlowName

commands = typer.Typer()


class BatchFormat(StrEnum):
    csv = "csv"
    json = "json"


class IfExistsChoice(StrEnum):
    refuse = "refuse"
    ignore = "ignore"


@commands.command(rich_help_panel="Run")
def demo() -> None:
    """See reruns granted, refused and called off, and an input repaired, on a ledger of its own."""
    from .demo.report import run_and_report

    run_and_report()


@commands.command(rich_help_panel="Run")
def worker(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="MODULE:ATTR",
            help="A Flow, a list of flows, a Ledger, or a function that takes or returns one. manage.py needs none.",
        ),
    ] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, metavar="N", help="Attempts at once in each process.")
    ] = DEFAULT_CONCURRENCY,
    threads: Annotated[
        int, typer.Option(min=1, metavar="N", help="Sync steps at work at once in each process.")
    ] = DEFAULT_THREADS,
    processes: Annotated[
        int, typer.Option(min=1, max=256, metavar="N", help="Run N processes, and restart any that dies.")
    ] = 1,
    grace: Annotated[
        str, typer.Option(metavar="DURATION", help="How long steps under way get to finish on a stop.")
    ] = f"{DEFAULT_GRACE_SECONDS:g}s",
    lease: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How soon a dead worker's attempts are recovered. Default: 30s."),
    ] = None,
    archive_to: Annotated[
        str | None, typer.Option(metavar="FOLDER_OR_URL", help="Also archive old executions to this place.")
    ] = None,
    archive_after: Annotated[
        str | None, typer.Option(metavar="AGE", help="How long after they were closed. Default: 90d.")
    ] = None,
    alert_to: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help=f"Send alerts to this Apprise URL. Repeat it for more. Or ${ALERT_VARIABLE}."),
    ] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Stop once nothing is running or due.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Log warnings only, not each decision.")] = False,
    supervisor_fd: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Register flows and run their executions until stopped."""
    from .worker.process import WorkerOptions, work
    from .worker.supervisor import Supervisor

    if target is None and not shared.project:
        raise InvalidArgument("Name the flows to run as MODULE:ATTR, such as myapp.flows:orders.")
    if lease is not None and shared.project:
        raise InvalidArgument("The project opens its own ledger, so --lease cannot apply. Put LEASE in its settings.")
    if alert_to:  # Other processes get them this way too, since `ps` shows arguments.
        os.environ[ALERT_VARIABLE] = " ".join(url.strip().replace(" ", "%20") for url in alert_to)
    options = WorkerOptions(
        target,
        concurrency,
        threads,
        _duration(grace, "--grace"),
        None if lease is None else _duration(lease, "--lease"),
        drain,
        quiet,
        Archiving.of(archive_to, archive_after),
    )
    raise typer.Exit(Supervisor(options, processes).run() if processes > 1 else work(options, supervisor_fd))


def _duration(given: str, option: str) -> timedelta:
    """A bare number means seconds, as it does for `timeout` and `sleep`."""
    try:
        return seconds_or_duration(float(given)) if given.replace(".", "", 1).isdecimal() else parse_duration(given)
    except InvalidArgument as error:
        raise InvalidArgument(f"{option}: {error}.") from None


@commands.command(rich_help_panel="Run")
def start(
    flow: FlowName,
    input: Annotated[str | None, typer.Argument(metavar="[INPUT]", help="The input, as JSON or @FILE.")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Its id, which makes a repeat harmless.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A label. Repeat it for more.")] = None,
    batch: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Start one for each row of CSV, or input in JSON Lines or a JSON array; - is stdin."
        ),
    ] = None,
    format: Annotated[
        BatchFormat | None, typer.Option(help="Of the batch, where neither its name nor its text shows that.")
    ] = None,
    id_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take each id from this field of the batch's inputs.")
    ] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Begin no earlier, such as 'in 2h'.")] = None,
    if_exists: Annotated[
        IfExistsChoice, typer.Option(help="What to do about an id that was started with another input.")
    ] = IfExistsChoice.refuse,
    debounce: Annotated[
        str | None,
        typer.Option(metavar="KEY=DURATION", help="Begin after that long, unless a later start has the same key."),
    ] = None,
    flows: FlowsOption = None,
) -> None:
    """Start an execution, or a batch of them, and print the ids."""
    from ..files.batches import read_batch

    labels, by = parse_labels(label), system_user() if shared.by is None else shared.by
    if any(each is not None for each in ([id_field, format] if batch is None else [input, id, debounce])):
        raise InvalidArgument(
            "INPUT, --id and --debounce are for one execution; --batch, --format and --id-field are for many."
        )
    not_before = None if at is None else p.parse_time(at, ahead=True)
    if batch is None:
        value = p.parse_value(input, "The input")
        with open_for_writing() as ledger:
            load_code(flows, ledger)
            started = ledger.start(
                flow, value, id, labels, by=by, at=not_before, if_exists=if_exists.value, debounce=_debounce(debounce)
            )
        return print_json({"id": started}) if shared.json else print(started)
    with p.opened(batch) as (file, name):
        inputs, ids = read_batch(file, name, id_field, format)
    with open_for_writing() as ledger:
        load_code(flows, ledger)
        ids = ledger.start_many(flow, inputs, ids, labels, by=by, at=not_before, if_exists=if_exists.value)
    if shared.json:
        return print_json({"ids": ids})
    sys.stdout.writelines(f"{each}\n" for each in ids)  # Ids are printable.
    return say(f'Flow "{flow}" accepted {plural(len(ids), "input")}.', style="dim", stderr=True)


def _debounce(given: str | None) -> tuple[str, timedelta] | None:
    if given is None:
        return None
    key, equals, quiet = given.rpartition("=")
    if not equals:
        raise InvalidArgument(f"--debounce is written KEY=DURATION, such as user-7=30s; got {given[:200]!r}.")
    return key, _duration(quiet, "--debounce")


@commands.command(rich_help_panel="Run")
def migrate() -> None:
    """Create the ledger's tables, or bring them to this release's format."""
    with closing(connect_to(database(), None, read_only=False, may_create=True)) as opened:
        if created := not opened.has_ledger():
            create_ledger(opened, shared=True)
        formats = opened.rows(sa.select(opened.tables.meta.c.format))
    # Migrates an earlier format, and refuses an unknown one. A key would be an event, and an import needs none.
    open_for_writing(keys=()).close()
    [(found,)], where = formats, opened.where
    if shared.json:
        migrated_from = found if found < FORMAT else None
        print_json({"db": where, "created": created, "format": max(found, FORMAT), "migrated_from": migrated_from})
    elif found < FORMAT:
        say(f"Migrated the ledger at {where} from format {found} to format {FORMAT}.")
    else:
        say(f"Created a ledger at {where}." if created else f"The ledger at {where} is up to date.")
