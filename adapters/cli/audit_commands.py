"""Commands that question and check the history."""

import typer

commands = typer.Typer()
