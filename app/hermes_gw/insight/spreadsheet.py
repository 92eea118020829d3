"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10f}".rstrip("0").rstrip(".")
    text = "" if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()
    text = text.strip('"') if isinstance(value, datetime) else text
    # A spreadsheet would run a cell that starts like a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_lines(rows: Iterable[Iterable[str]]) -> bytes:
    csv.writer(out := io.StringIO()).writerows(rows)
    return out.getvalue().encode()
