from pathlib import Path

import pytest

from hermes_gw.tokens import ENCODINGS, _native


@pytest.fixture(scope="session", params=ENCODINGS)
def name(request):
    return request.param


@pytest.fixture(scope="session")
def table(name):
    return Path(_native.__file__).with_name(f"{name}.table")


@pytest.fixture(scope="session")
def scanners(table):
    """The encoding with this processor's best scanner, and with the portable one."""
    return _native.Encoding(table), _native.Encoding(table, portable=True)
