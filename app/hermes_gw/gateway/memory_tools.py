"""`remember`, `recall`, `forget` and `search_knowledge`. Whose memory it is follows from the session alone."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct

from hermes_gw.access.roles import MEMORY
from hermes_gw.core.errors import GatewayError
from hermes_gw.core.ids import moment
from hermes_gw.core.tools import ToolError
from hermes_gw.engine.background import origin_in
from hermes_gw.engine.context import Services
from hermes_gw.memory.events import Shelf
from hermes_gw.memory.knowledge import PERMISSION
from hermes_gw.memory.personal import shelves_of
from hermes_gw.memory.shelves import Item
from hermes_gw.memory.wording import source_of
from hermes_gw.tools.builtin.base import TEXT, schema
from hermes_gw.tools.contract import Definition, Tool, ToolContext

Search = Callable[[Sequence[Shelf], str, int, str], Awaitable[list[Item]]]
Work = Callable[[ToolContext, dict[str, Any]], Awaitable[Any]]

_MEMORIES, _PASSAGES = 10, 5


class _Tool(Struct, frozen=True):
    definition: Definition
    work: Work
    lacks: Callable[[], str | None]
    uses_workspace: bool = False

    @property
    def unavailable(self) -> str | None:
        return self.lacks()

    async def run(self, context: ToolContext, arguments: dict[str, Any]) -> Any:
        try:
            return await self.work(context, arguments)
        except GatewayError as error:
            raise ToolError(error.message) from error


def memory_tools(services: Services, search: Search) -> list[Tool]:
    memory = services.memory

    async def remember(context: ToolContext, arguments: dict[str, Any]) -> dict[str, str]:
        await services.allowance.check_storage(context.owner)
        session = await services.sessions.load(context.session_id)
        turn = session.turns.get(context.trace_id)
        message = turn.input.messages[-1].id if turn and turn.input.messages else ""
        origin = origin_in(session, context.identity.user, message)
        item = await memory.personal.remember(context.owner, arguments["text"], origin, arguments.get("replaces"))
        return {"id": item.id}

    async def recall(context: ToolContext, arguments: dict[str, Any]) -> dict[str, Any]:
        found = await search(shelves_of(context.owner), arguments["query"], _MEMORIES, context.identity.user)
        if not any(map(str.isalnum, arguments["query"])):
            found = await memory.personal.listing(context.owner, _MEMORIES)
        await memory.personal.note_shown(context.session_id, found)
        return {"items": [{"id": item.id, "date": f"{moment(item.at):%Y-%m-%d}", "text": item.text} for item in found]}

    async def forget(context: ToolContext, arguments: dict[str, Any]) -> dict[str, bool]:
        await memory.personal.forget(context.owner, arguments["id"], context.session_id)
        return {"forgotten": True}

    async def search_knowledge(context: ToolContext, arguments: dict[str, Any]) -> dict[str, Any]:
        shelves = memory.knowledge.readable(context.identity, context.owner)
        found = await search(shelves, arguments["query"], _PASSAGES, context.identity.user)
        return {"passages": [{"source": source_of(item), "text": item.text} for item in found]}

    def without_documents() -> str | None:
        return None if memory.shelves.stocked["knowledge"] else "the knowledge base has no documents"

    def tool(
        work: Work,
        told: str,
        takes: dict[str, Any],
        needs: str = MEMORY,
        lacks: Callable[[], str | None] = lambda: None,
    ) -> Tool:
        definition = Definition(
            name=work.__name__, description=told, category=needs, input_schema=takes, permissions=(needs,)
        )
        return _Tool(definition, work, lacks)

    query = schema({"query": TEXT})
    return [
        tool(
            remember,
            "Keep a lasting fact about the user. replaces: an outdated memory's id.",
            schema({"text": TEXT}, {"replaces": TEXT}),
        ),
        tool(recall, "Search memories.", query),
        tool(forget, "Delete a memory.", schema({"id": TEXT})),
        tool(search_knowledge, "Search the organisation's documents.", query, PERMISSION, without_documents),
    ]
