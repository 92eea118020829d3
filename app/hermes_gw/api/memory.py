"""The routes of memory."""

from typing import Any

ROUTES: list[Any] = []
