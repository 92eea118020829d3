"""The routes of what is kept about the caller."""

from datetime import datetime
from typing import Annotated

from litestar import delete, get, post
from litestar.params import FromPath, QueryParameter
from msgspec import Struct

from hermes_gw.access.roles import MEMORY
from hermes_gw.api.requests import ApiRequest, Body, Cursor, Limit, Page, page, position
from hermes_gw.core.errors import BadInput, Forbidden, NotFound
from hermes_gw.core.identity import GROUP_MARK
from hermes_gw.core.ids import moment
from hermes_gw.gateway.memory import check_has_memory
from hermes_gw.memory.shelves import Item

Of = Annotated[str | None, QueryParameter(name="user", max_length=400, description="On the admin socket only.")]


class NewMemory(Body, frozen=True):
    text: str
    replaces: str | None = None


class MemoryView(Struct):
    id: str
    text: str
    kind: str
    at: datetime
    session_id: str | None


class Forgotten(Struct):
    deleted: bool = True


def _view(item: Item) -> MemoryView:
    return MemoryView(item.id, item.text, item.kind, moment(item.at), item.origin.session or None)


async def _owner(request: ApiRequest, of: str | None, action: str, id: str | None = None) -> str:
    """Naming someone else is refused, not ignored: whoever means to clear another's memory must not lose their own."""
    identity = request.user
    check_has_memory(identity)
    if of is None or of.lower() == identity.user.lower():
        owner = identity.user
    elif not identity.operator:
        raise Forbidden("Only the `memory` command, on the gateway's own machine, reaches another user's memory.")
    elif of.startswith(GROUP_MARK) and "/" in of:
        owner = of
    elif known := request.gateway.users.find(of):
        owner = known.name
    else:
        raise NotFound(f"There is no user {of[:100]!r}. A group is named #CHANNEL/CHAT.")
    if identity.operator:
        await request.audit(f"memory.{action}", user=owner, id=id)
    return owner


@get("/api/memory", permission=MEMORY)
async def listing(
    request: ApiRequest,
    q: Annotated[str, QueryParameter(max_length=2000, description="Words to search for.")] = "",
    limit: Limit = 100,
    cursor: Cursor = None,
    of: Of = None,
) -> Page[MemoryView]:
    """The caller's facts and then summaries, newest first; with `q`, the best matches first."""
    owner, start, gateway = await _owner(request, of, "list"), position(cursor), request.gateway
    if q.strip():
        items = (await gateway.keeper.listing(owner, q, start + limit + 1))[start:]
        found = page(items, limit, lambda item: start + limit)
    else:
        found = page(await gateway.memory.personal.listing(owner, limit + 1, start or None), limit, lambda i: i.row)
    return Page([_view(item) for item in found.items], found.next)


@post("/api/memory", permission=MEMORY, body=NewMemory, edits=True)
async def add(request: ApiRequest, of: Of = None) -> MemoryView:
    """Keep a fact. It replaces one that it contradicts; for a duplicate, the reply is the fact that was there."""
    asked = await request.read(NewMemory)
    return _view(await request.gateway.keeper.add(await _owner(request, of, "add"), asked.text, asked.replaces))


@delete("/api/memory/{id:str}", status_code=200, permission=MEMORY)
async def forget(request: ApiRequest, id: FromPath[str], of: Of = None) -> Forgotten:
    """Erase a memory for good."""
    await request.gateway.keeper.forget(await _owner(request, of, "delete", id=id[:20]), id)
    return Forgotten()


@delete("/api/memory", status_code=200, permission=MEMORY)
async def forget_all(
    request: ApiRequest,
    everything: Annotated[bool, QueryParameter(name="all", description="Must be true.")] = False,
    of: Of = None,
) -> Forgotten:
    """Erase all facts and summaries for good."""
    if not everything:  # A script whose id came out empty must not erase everything.
        raise BadInput("Name a memory's id, or add `?all=true` to erase them all.")
    await request.gateway.memory.forget_all(await _owner(request, of, "delete_all"))
    return Forgotten()


ROUTES = [listing, add, forget, forget_all]
