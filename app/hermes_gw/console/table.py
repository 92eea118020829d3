"""Every page. A new one is a module in `pages`, a template and a row here."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from hermes_gw.access.roles import ADMIN, AUDIT, CHAT, EVOLVE, MEMORY, MONITOR, REPLAY, SCHEDULE
from hermes_gw.console.pages import (
    alerts,
    audit,
    channels,
    chat,
    cluster,
    cost,
    evolution,
    intent,
    knowledge,
    models,
    overview,
    personal,
    replay,
    sessions,
    tools,
    turns,
    users,
)
from hermes_gw.console.visit import Shown, Visit
from hermes_gw.core.identity import Identity

ROOT = "/console/"
YOURS, OBSERVE, MANAGE = "", "Observe", "Manage"


class Page(NamedTuple):
    path: str
    template: str
    view: Callable[[Visit], Awaitable[Shown]]
    permission: str | None
    """That of the API's route for the same data. None is for anyone who is signed in."""
    title: str
    menu: str | None = None
    """Its part of the navigation, where its icon is the one named like its path."""
    even_cut_off: bool = False
    """It opens on a node that cannot reach its cluster."""

    @property
    def url(self) -> str:
        return ROOT + self.path

    def opens_for(self, identity: Identity) -> bool:
        return self.permission is None or identity.may(self.permission)


PAGES = (
    Page("chat", "chat", chat.new, CHAT, "Chat", YOURS),
    Page("chat/{id:str}", "chat", chat.conversation, CHAT, "Chat"),
    Page("chat/{id:str}/versions", "versions", sessions.versions, CHAT, "Versions"),
    Page("sessions", "sessions", sessions.listing, CHAT, "Sessions", YOURS),
    Page("approvals", "approvals", personal.approvals, CHAT, "Approvals", YOURS),
    Page("memory", "memory", personal.memory, MEMORY, "Memory", YOURS),
    Page("schedules", "schedules", personal.schedules, SCHEDULE, "Schedules", YOURS),
    Page("usage", "usage", personal.usage, CHAT, "Usage", YOURS),
    Page("account", "account", personal.account, None, "Account"),
    Page("overview", "overview", overview.show, ADMIN, "Overview", OBSERVE),
    Page("turns", "turns", turns.listing, ADMIN, "Turns", OBSERVE),
    Page("turns/{id:str}", "trace", turns.trace, ADMIN, "Trace"),
    Page("replay", "replay_search", replay.search, REPLAY, "Replay", OBSERVE),
    Page("replay/sessions/{id:str}", "replay_session", replay.session, REPLAY, "Replay of a session"),
    Page("replay/turns/{id:str}", "replay_turn", replay.turn, REPLAY, "Replay of a turn"),
    Page("cost", "cost", cost.show, ADMIN, "Cost", OBSERVE),
    Page("alerts", "alerts", alerts.show, MONITOR, "Alerts", OBSERVE),
    Page("audit", "audit", audit.show, AUDIT, "Audit", OBSERVE),
    Page("models", "models", models.show, MONITOR, "Models", MANAGE),
    Page("cluster", "cluster", cluster.show, MONITOR, "Cluster", MANAGE, even_cut_off=True),
    Page("tools", "tools", tools.listing, ADMIN, "Tools", MANAGE),
    Page("tools/{name:str}", "tool", tools.versions, ADMIN, "Tool"),
    Page("channels", "channels", channels.show, MONITOR, "Channels", MANAGE),
    Page("users", "users", users.listing, ADMIN, "Users and keys", MANAGE),
    Page("users/one", "user", users.one, ADMIN, "User"),
    Page("intent", "intent", intent.show, ADMIN, "Intent", MANAGE),
    Page("evolution", "evolution", evolution.show, EVOLVE, "Evolution", MANAGE),
    Page("knowledge", "knowledge", knowledge.collections, ADMIN, "Knowledge", MANAGE),
    Page("knowledge/{name:str}", "collection", knowledge.collection, ADMIN, "Collection"),
)
_FIRST_CHOICES = ("overview", "chat", "alerts", "audit", "replay", "evolution", "account")


def menu_for(identity: Identity) -> dict[str, list[Page]]:
    menu: dict[str, list[Page]] = {}
    for page in PAGES:
        if page.menu is not None and page.opens_for(identity):
            menu.setdefault(page.menu, []).append(page)
    return menu


def first_page(identity: Identity) -> Page:
    return next(page for path in _FIRST_CHOICES for page in PAGES if page.path == path and page.opens_for(identity))
