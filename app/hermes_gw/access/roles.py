"""The `roles` section, and what each role permits."""

from collections.abc import Iterable, Mapping

from hermes_gw.core.errors import BadInput
from hermes_gw.core.identity import EVERYTHING
from hermes_gw.core.units import Name, Settings

CHAT = "chat"
MONITOR = "monitor"
ADMIN = "admin"
REPLAY = "replay"
PRIORITY = "priority"

TOOL_PERMISSIONS = (
    "code", "files", "database", "http", "search", "image", "knowledge", "memory", "schedule", "custom", "mcp",
)  # fmt: skip


class RoleSettings(Settings, frozen=True):
    permissions: tuple[Name, ...] = ()
    chat: bool = True


BUILT_IN = {
    "admin": RoleSettings(permissions=(EVERYTHING,)),
    "user": RoleSettings(permissions=TOOL_PERMISSIONS),
    "monitor": RoleSettings(permissions=(MONITOR,), chat=False),
}


class Roles:
    def __init__(self, configured: Mapping[str, RoleSettings]) -> None:
        self.all = {**BUILT_IN, **configured}

    def check(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.all:
                raise BadInput(f"There is no role {name[:80]!r}. The roles are: {', '.join(self.all)}.")

    def permissions(self, names: Iterable[str]) -> frozenset[str]:
        """A role that has left the configuration grants nothing."""
        roles = [self.all[name] for name in names if name in self.all]
        return frozenset(name for role in roles for name in (*role.permissions, *([CHAT] if role.chat else [])))
