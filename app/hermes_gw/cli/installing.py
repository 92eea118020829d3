"""Commands that put the gateway in place as a service."""

import rich_click as click

COMMANDS: list[click.Command] = []
