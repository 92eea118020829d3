"""The levels of confinement, as settings."""

from functools import cache

from hermes_gw.sandbox.launcher import probe
from tests.models.local.needs import lacking

_found = cache(probe)
LEVELS = {
    "both": {},
    "namespaces": {"landlock": False},
    "landlock": {"namespaces": False},
    "landlock-2": {"namespaces": False, "landlock_abi": 2},
}


def settings_of(level):
    for mechanism, found in _found().items():
        if isinstance(found, str) and LEVELS[level].get(mechanism, True):
            lacking(f"needs {mechanism}: {found}")
    return LEVELS[level]
