"""Who is calling, as the gateway established it. Nothing that a message or a model says can change it."""

from msgspec import Struct

from hermes_gw.core.errors import Forbidden

EVERYTHING = "*"
GROUP_MARK = "#"


def keeps_case(name: str) -> bool:
    """Names that differ only in letter case are one user, except `channel:sender`: there the case is the platform's."""
    return ":" in name.partition("/")[0]


def user_id(name: str) -> str:
    return name if keeps_case(name) else name.lower()


class Identity(Struct, frozen=True, gc=False):
    user: str
    roles: tuple[str, ...]
    permissions: frozenset[str]
    key_id: str = ""
    personal: bool = True
    """False when many people may stand behind the caller. Memory and schedules are then off."""
    operator: bool = False
    """True on the admin socket alone. Its owner can read the database anyway, so it reaches every user's sessions."""
    group: str | None = None
    """Of a message in a group chat: the group, as `#channel/chat`. No user's name starts like that."""

    @property
    def owner(self) -> str:
        """Whose sessions and memory the caller works in. Rights and quotas are always the user's."""
        return self.group or self.user

    def may(self, permission: str) -> bool:
        return permission in self.permissions or EVERYTHING in self.permissions

    def require(self, permission: str) -> None:
        if not self.may(permission):
            raise Forbidden(f"This needs the permission '{permission}', which role {', '.join(self.roles)} lacks.")
