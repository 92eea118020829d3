"""What a caller may say about a file where the file itself leaves it open."""

from __future__ import annotations

from typing import NamedTuple


class Refusal(Exception):
    """The file or the query cannot be answered. The message names the cause and, if there is one, the way out."""


class Options(NamedTuple):
    decimal: str | None = None
    date_order: str | None = None
    totals: str | None = None
    header_line: int | None = None
    delimiter: str | None = None
    encoding: str | None = None
