"""`policy check`."""

import typer

commands = typer.Typer()
