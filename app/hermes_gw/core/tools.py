"""What the loop of model and tools needs to know of tools."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from hermes_gw.core.identity import Identity


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    """A JSON Schema."""
    strict: bool | None = None


class ToolContext(Struct, frozen=True):
    identity: Identity
    session_id: str
    trace_id: str


class ToolError(Exception):
    """The tool failed. The message is for the model."""


class Toolset(Protocol):
    def offered(self, identity: Identity) -> Sequence[ToolSpec]:
        """The tools that this caller may use, in an order that does not change."""

    async def call(self, context: ToolContext, name: str, arguments: dict[str, Any]) -> str:
        """Run one of the offered tools, or raise ToolError. Cancelling the task must stop the tool."""
