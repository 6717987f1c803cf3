"""`policy show`, `policy set`, `policy set-default` and `policy schema`."""

import codecs
import shlex
import sys
from datetime import timedelta
from typing import Annotated

import typer

from ...domain.errors import InvalidArgument
from ...domain.policy.model import Policy
from ...domain.times import plural, short_duration
from ...domain.wording.policies import describe_policy, slots
from ...projections.views.records import FlowInfo
from . import parsing as p
from .ledgers import open_for_reading, open_for_writing
from .options import shared
from .output import heading, moment, print_json, say, show, table, text

commands = typer.Typer()

FlowName = Annotated[str, typer.Argument(metavar="FLOW", help="The flow's name.")]
_SOURCE_HELP = "A TOML or JSON file, or a preset such as default or fixed:3,10m."


@commands.command("show")
def show_command(
    source: Annotated[str | None, typer.Argument(metavar="FILE|PRESET", help=_SOURCE_HELP)] = None,
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="Show this flow's policy instead.")] = None,
    default: Annotated[bool, typer.Option("--default", help="Show the ledger's default policy instead.")] = False,
    toml: Annotated[bool, typer.Option("--toml", help="Print it as a policy file.")] = False,
) -> None:
    """Print a policy in plain words, with its schedule."""
    from ..files.policies import find_policy, policy_to_toml

    if (source is not None) + (flow is not None) + default != 1:
        raise InvalidArgument("Give one of a file, a preset such as default, --flow NAME or --default.")
    if source is not None:
        policy, origin = find_policy(source), ""
    else:
        with open_for_reading() as ledger:
            found = None if flow is None else ledger.flow(flow)
            policy, origin = (found.policy, policy_origin(found)) if found else (ledger.default_policy, "")
    if shared.json:
        print_json(policy)
    elif toml:
        print(_in_any_encoding(policy_to_toml(policy)), end="")
    else:
        show_policy(policy, origin)


def _in_any_encoding(toml: str) -> str:
    """A policy file is read as UTF-8, so for another output all but ASCII is written with TOML's escapes."""
    if codecs.lookup(sys.stdout.encoding or "utf-8").name == "utf-8":
        return toml
    return "".join(each if each.isascii() else f"\\U{ord(each):08X}" for each in toml)


def policy_origin(flow: FlowInfo) -> str:
    return ", set by an operator" if flow.policy_set_by_operator else ", the default" * flow.follows_default_policy


def show_policy(policy: Policy, origin: str) -> None:
    say(text(f'Policy "{policy.name}"', "bold"), origin)
    show(table([], [(text("-", "dim"), sentence) for sentence in describe_policy(policy)], header=False))
    if schedule := slots(policy):
        heading("Schedule, if every attempt fails at once" + (" and before jitter" if policy.jitter else ""))
        rows = [(slot.rerun, _span(slot.gap), _span(slot.since_first_failure)) for slot in schedule]
        show(table(["RERUN", "WAIT", "SINCE THE FIRST FAILURE"], rows))
        if more := policy.reruns_in_time() - len(schedule):
            say(f"and {more:,} more", style="dim")


def _span(span: timedelta) -> str:
    return short_duration(span if span < timedelta(minutes=1) else timedelta(seconds=round(span.total_seconds())))


@commands.command("set")
def set_command(
    flow: FlowName,
    source: Annotated[str, typer.Argument(metavar="FILE|PRESET", help=_SOURCE_HELP)],
    expected_version: Annotated[
        int | None, typer.Option(metavar="N", help="Refuse unless the flow is at this version.")
    ] = None,
    note: p.Note = None,
) -> None:
    """Apply a policy to a flow. It stands until the code's own policy changes."""
    from ..files.policies import find_policy

    policy = find_policy(source)
    with open_for_writing() as ledger:
        before = ledger.flow(flow)
        ledger.set_policy(flow, policy, shared.by, note, expected_version=expected_version)
        after = ledger.flow(flow)
    if shared.json:
        print_json(after)
    elif before.policy == policy:
        say(f'Flow "{flow}" already has this policy. Nothing was changed.')
    else:
        say(f'Flow "{flow}" has the policy "{policy.name}", and is at version {after.version}.')
        say("Pending reruns keep their times; any that it would not grant are called off.", style="dim")
        say_deferred_erasure(after)


@commands.command("set-default")
def set_default(
    source: Annotated[str | None, typer.Argument(metavar="FILE|PRESET", help=_SOURCE_HELP)] = None,
    unset: Annotated[bool, typer.Option("--unset", help="Go back to the default that the code gives.")] = False,
    note: p.Note = None,
) -> None:
    """Set the policy of every flow that has none of its own."""
    from ..files.policies import find_policy

    if unset == (source is not None):
        raise InvalidArgument("Give one of a file, a preset such as default, or --unset.")
    policy = None if source is None else find_policy(source)
    with open_for_writing() as ledger:
        followers = [ledger.flow(name) for name in ledger.set_default_policy(policy, shared.by, note)]
    if shared.json:
        return print_json(followers)
    state = f'is "{policy.name}"' if policy else "is unset"
    say(f"The ledger's default policy {state}. That applies to {plural(len(followers), 'flow')} now.")
    for flow in followers:
        say_deferred_erasure(flow)
    return None


def say_deferred_erasure(flow: FlowInfo) -> None:
    if kept := flow.deferred_erasure:
        command = f"rerun-ledger flow confirm-retention {shlex.quote(flow.name)} {kept.executions}"
        say(
            f'The retention of "{flow.name}" would erase {plural(kept.executions, "execution")} at once. They are kept '
            f"until {moment(kept.until)}. To erase them now: {command}",
            style="yellow",
        )


@commands.command()
def schema() -> None:
    """Print the JSON Schema of policy files."""
    from ..files.policies import policy_schema

    print_json(policy_schema())
