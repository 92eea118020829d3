"""What the built-in and the custom tools share."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from hermes_gw.core.tools import ToolError
from hermes_gw.store.workspace import Workspace
from hermes_gw.tools.contract import Definition, ToolContext

TEXT = {"type": "string"}


class FunctionTool(Struct, frozen=True):
    definition: Definition
    function: Callable[[ToolContext, dict[str, Any]], Awaitable[Any]]
    uses_workspace: bool = False
    unavailable: str | None = None

    async def run(self, context: ToolContext, arguments: dict[str, Any]) -> Any:
        if self.unavailable:
            raise ToolError(f"{self.definition.name} is not available: {self.unavailable}")
        return await self.function(context, arguments)


def schema(required: dict[str, Any], optional: dict[str, Any] | None = None) -> dict[str, Any]:
    """Every word of a schema is paid for in every prompt, so it holds no more than this."""
    properties = {"type": "object", "properties": required | (optional or {})}
    return properties | {"required": list(required)} if required else properties


def workspace_of(context: ToolContext) -> Workspace:
    if context.workspace is None:
        raise ToolError("This tool needs a session's workspace, and the call has none.")
    return context.workspace
