"""`policy show`, `policy set` and `policy schema`."""

from datetime import timedelta
from typing import Annotated

import typer

from ...domain.errors import InvalidArgument
from ...domain.policy.model import Policy
from ...domain.times import short_duration
from ...domain.wording.policies import describe_policy, slots
from .ledgers import open_for_reading, open_for_writing
from .options import shared
from .output import heading, print_json, say, show, table, text

commands = typer.Typer()

FlowName = Annotated[str, typer.Argument(metavar="FLOW", help="The flow's name.")]
_SOURCE_HELP = "A TOML or JSON file, or a preset such as default or fixed:3,10m."


@commands.command("show")
def show_command(
    source: Annotated[str | None, typer.Argument(metavar="FILE|PRESET", help=_SOURCE_HELP)] = None,
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="Show this flow's policy instead.")] = None,
    toml: Annotated[bool, typer.Option("--toml", help="Print it as a policy file.")] = False,
) -> None:
    """Print a policy in plain words, with its schedule."""
    from ..files.policies import find_policy, policy_to_toml

    if source is not None and flow is None:
        policy, by_operator = find_policy(source), False
    elif flow is not None and source is None:
        with open_for_reading() as ledger:
            found = ledger.flow(flow)
        policy, by_operator = found.policy, found.policy_set_by_operator
    else:
        raise InvalidArgument("Give one of a file, a preset such as default, or --flow NAME.")
    if shared.json:
        print_json(policy)
    elif toml:
        print(policy_to_toml(policy), end="")
    else:
        show_policy(policy, by_operator)


def show_policy(policy: Policy, by_operator: bool) -> None:
    say(text(f'Policy "{policy.name}"', "bold"), ", set by an operator" if by_operator else "")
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
) -> None:
    """Apply a policy to a flow. It stands until the code's own policy changes."""
    from ..files.policies import find_policy

    policy = find_policy(source)
    with open_for_writing() as ledger:
        before = ledger.flow(flow)
        ledger.set_policy(flow, policy, shared.by, expected_version=expected_version)
        after = ledger.flow(flow)
    if shared.json:
        print_json(after)
    elif before.policy == policy:
        say(f'Flow "{flow}" already has this policy. Nothing was changed.')
    else:
        say(f'Flow "{flow}" has the policy "{policy.name}", and is at version {after.version}.')
        say("Pending reruns keep their times; any that it would not grant are called off.", style="dim")


@commands.command()
def schema() -> None:
    """Print the JSON Schema of policy files."""
    from ..files.policies import policy_schema

    print_json(policy_schema())
