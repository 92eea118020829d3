"""The doctor."""

import rich_click as click

COMMANDS: list[click.Command] = []
