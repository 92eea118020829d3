"""What the built-in and the custom tools share."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import Struct

from hermes_gw.core.tools import ToolError
from hermes_gw.store.workspace import Workspace, normal
from hermes_gw.tools.contract import Definition, ToolContext

T = TypeVar("T")
TEXT: dict[str, Any] = {"type": "string"}


class FunctionTool(Struct, frozen=True):
    definition: Definition
    function: Callable[[ToolContext, dict[str, Any]], Awaitable[Any]]
    uses_workspace: bool = False
    unavailable: str | None = None

    async def run(self, context: ToolContext, arguments: dict[str, Any]) -> Any:
        if self.unavailable:
            raise ToolError(f"{self.definition.name} is not available: {self.unavailable}")
        return await self.function(context, arguments)


class OnPath(Definition, frozen=True):
    """Of a tool whose `path` names a file in the workspace."""

    def canonical(self, arguments: dict[str, Any]) -> dict[str, Any]:
        given = Definition.canonical(self, arguments)
        with suppress(ToolError):  # The tool refuses a bad one.
            return given | {"path": normal(given["path"])} if isinstance(given.get("path"), str) else given
        return given


def schema(required: dict[str, Any], optional: dict[str, Any] | None = None) -> dict[str, Any]:
    """Every word of a schema is paid for in every prompt, so it holds no more than this."""
    properties = {"type": "object", "properties": required | (optional or {})}
    return properties | {"required": list(required)} if required else properties


def workspace_of(context: ToolContext) -> Workspace:
    if context.workspace is None:
        raise ToolError("This tool needs a session's workspace, and the call has none.")
    return context.workspace


async def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    """A thread cannot be stopped, so a cancelled call waits for it: nothing is written after the call has ended."""
    future = asyncio.get_running_loop().run_in_executor(None, work, *arguments)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise
