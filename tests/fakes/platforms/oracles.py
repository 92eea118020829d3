"""SDKs that take over the event loop or pin old packages. They lie in build/oracles, and run in a subprocess."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[3] / "build" / "oracles"


def consult(package, script, given):
    """The script reads `given` and sets `found`, both JSON. Without the package it skips, and in CI it fails."""
    if not (FOLDER / package).is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{package} is not installed in build/oracles")
    program = f"import json, sys\ngiven = json.load(sys.stdin)\n{script}\nprint(json.dumps(found))"
    environment = os.environ | {"PYTHONPATH": str(FOLDER)}
    command = [sys.executable, "-W", "ignore", "-c", program]
    done = subprocess.run(command, input=json.dumps(given), capture_output=True, text=True, env=environment, timeout=60)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
