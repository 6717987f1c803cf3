"""`policy check`."""

from typing import Annotated

import typer

from . import options
from .exits import Exit
from .output import print_json, say

commands = typer.Typer()


@commands.command()
def check(
    policy: Annotated[
        str, typer.Argument(metavar="FILE|PRESET", help="A policy file, or a preset such as default or fixed:3,10m.")
    ],
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same runs.")] = 0,
    runs: Annotated[int | None, typer.Option(min=1, help="How many histories to try; 200 if not given.")] = None,
) -> None:
    """Put a policy through simulated failures, edits and lost workers, and report any broken rule."""
    from ..files.policies import find_policy
    from ..testing.verifying import DEFAULT_RUNS, verify_policy

    report = verify_policy(find_policy(policy), seed=seed, runs=runs or DEFAULT_RUNS)
    if options.shared.json:
        print_json(report)
    else:
        for line in str(report).splitlines():
            say(line)
    if not report.ok:
        raise typer.Exit(Exit.REFUSED)
