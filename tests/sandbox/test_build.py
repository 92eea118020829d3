"""The launcher builds without a warning for both architectures."""

import subprocess
from pathlib import Path

import pytest

SOURCES = sorted((Path(__file__).parents[2] / "native/sandbox").rglob("*.c"))


@pytest.mark.parametrize("compiler", ["x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc"])
def test_it_compiles(compiler, needs):
    needs(compiler)
    command = [compiler, "-std=c11", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", *SOURCES]
    built = subprocess.run(command, capture_output=True, text=True)
    assert (built.returncode, built.stderr) == (0, "")
