"""What `doctor` reports."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    part: str
    """Such as `disk` or `model main`."""
    level: Literal["ok", "warning", "failed"]
    message: str
    fix: str | None = None
    """What to do about it. Only what is `ok` has none."""


class Findings(Struct):
    items: list[Finding]
    next: None = None
