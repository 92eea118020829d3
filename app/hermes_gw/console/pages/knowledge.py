"""The knowledge base: its collections, who may read them, and a search."""

from hermes_gw.console.visit import PAGE, Shown, Visit
from hermes_gw.memory.knowledge import PERMISSION

_PASSAGES = 10


async def collections(visit: Visit) -> Shown:
    gateway, identity, knowledge = visit.gateway, visit.user, visit.gateway.memory.knowledge
    names = [name for name in knowledge.grants if name > visit.given.get("cursor", "")][: PAGE + 1]
    passages = None
    if words := visit.words():
        identity.require(PERMISSION)
        shelves = knowledge.readable(identity, identity.user)
        passages = await gateway.keeper.search(shelves, words, _PASSAGES, identity.user)
    described = [await knowledge.describe(name) for name in names]
    return {"collections": visit.paged(described, lambda found: found.name), "passages": passages}


async def collection(visit: Visit) -> Shown:
    knowledge, name = visit.gateway.memory.knowledge, visit.path_params["name"]
    described = await knowledge.describe(name)
    documents = await knowledge.documents(name, visit.given.get("cursor", ""), PAGE + 1)
    return {
        "title": name,
        "collection": described,
        "documents": visit.paged(documents, lambda document: document.id),
        "roles": list(visit.gateway.users.roles.all),
    }
