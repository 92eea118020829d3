"""A tool as a model sees it, and how one fails."""

from typing import Any

from msgspec import Struct


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    """A JSON Schema."""
    strict: bool | None = None


class ToolError(Exception):
    """The tool failed. The message is for the model."""
