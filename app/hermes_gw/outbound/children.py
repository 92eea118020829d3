"""The environment of child processes: nothing of the gateway's secrets, and nothing of the executable's loader."""

import sys
from collections.abc import Mapping

_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")


def child_environment(environment: Mapping[str, str]) -> dict[str, str]:
    child = {name: environment[name] for name in _INHERITED if name in environment}
    # The executable points the loader at its own libraries, which breaks system programs, and keeps the old value.
    libraries = environment.get("LD_LIBRARY_PATH_ORIG" if getattr(sys, "frozen", False) else "LD_LIBRARY_PATH")
    if libraries:
        child["LD_LIBRARY_PATH"] = libraries
    return child
