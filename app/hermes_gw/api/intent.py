"""The routes of intent."""

from typing import Any

ROUTES: list[Any] = []
