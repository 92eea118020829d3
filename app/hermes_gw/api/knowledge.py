"""The routes of the knowledge base."""

from typing import Any

ROUTES: list[Any] = []
