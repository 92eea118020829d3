"""The `hermes-gw` program."""

import rich_click as click

from hermes_gw.cli import (
    access,
    backup,
    channels,
    doctor,
    insight,
    installing,
    intent,
    knowledge,
    memory,
    operate,
    schedules,
    tools,
)
from hermes_gw.cli.chat import chat
from hermes_gw.cli.cluster import cluster
from hermes_gw.cli.evolve import evolve
from hermes_gw.cli.sessions import sessions
from hermes_gw.cli.tokens import tokens


@click.group(
    commands=[
        *operate.COMMANDS,
        *doctor.COMMANDS,
        *backup.COMMANDS,
        *installing.COMMANDS,
        chat,
        cluster,
        *access.COMMANDS,
        *channels.COMMANDS,
        *insight.COMMANDS,
        *schedules.COMMANDS,
        evolve,
        sessions,
        *tools.COMMANDS,
        *intent.COMMANDS,
        *memory.COMMANDS,
        *knowledge.COMMANDS,
        tokens,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="hermes-gw", prog_name="hermes-gw")
def program() -> None:
    """Hermes Gateway: a self-hosted gateway for AI agents."""


def main() -> None:
    program(prog_name="hermes-gw")
