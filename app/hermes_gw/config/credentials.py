"""Values for `${NAME}` from beyond the environment: systemd's credentials, and the file secrets.env.

The service gets that file as a credential. A command that root runs reads it where it lies, beside the configuration.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from hermes_gw.core.errors import ConfigError

SECRETS = "secrets.env"
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_LINE = re.compile(rf"""(?:export\s+)?({_NAME})\s*=\s*(?:"(.*)"|'(.*)'|(.*))""")


def places(config: Path, environment: Mapping[str, str]) -> list[Path]:
    """What holds secrets, and so must be hidden from sandboxes and MCP servers."""
    folder = environment.get("CREDENTIALS_DIRECTORY")
    return [config.with_name(SECRETS), *([Path(folder)] if folder else [])]


def _text(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, PermissionError):
        return None
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not text in UTF-8"
        raise ConfigError(f"Cannot read {path}: {cause}.") from None


def _assignments(path: Path) -> dict[str, str]:
    found = {}
    for number, line in enumerate(map(str.strip, (_text(path) or "").splitlines()), 1):
        if line and not line.startswith(("#", ";")):
            if not (match := _LINE.fullmatch(line)):
                raise ConfigError(f"{path}, line {number}: write NAME=value.")
            if match[4] and re.search(r"\s#", line):  # A shell would cut it off, and systemd would not.
                raise ConfigError(f"{path}, line {number}: give a comment a line of its own, or quote the whole value.")
            found[match[1]] = match[2] or match[3] or match[4] or ""
    return found


def read_credentials(config: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """The lines of the file."""
    found = _assignments(config.with_name(SECRETS))
    if folder := environment.get("CREDENTIALS_DIRECTORY"):
        found |= _assignments(Path(folder, SECRETS))
    return found


def find_credential(name: str, config: Path, environment: Mapping[str, str]) -> str | None:
    """A credential of its own counts before a line of the file."""
    folder = environment.get("CREDENTIALS_DIRECTORY")
    if folder and re.fullmatch(_NAME, name) and (own := _text(Path(folder, name))) is not None:
        return own.strip()
    return read_credentials(config, environment).get(name)
