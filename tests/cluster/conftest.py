import os
from pathlib import Path

import pytest

INSTALLED = Path(__file__).parents[2] / "build/nats/nats-server"


@pytest.fixture
def engine_program(needs):
    """The path of nats-server: the one in `NATS_SERVER`, else the one that install_engine.sh fetched."""
    program = os.environ.get("NATS_SERVER") or str(INSTALLED)
    needs(program)
    return program
