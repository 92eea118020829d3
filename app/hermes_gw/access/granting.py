"""Nobody hands out a permission that they lack, or `admin` would be every permission in two steps."""

from collections.abc import Iterable

from hermes_gw.access.roles import ADMIN
from hermes_gw.access.users import DEFAULT_ROLE, Users
from hermes_gw.core.errors import Forbidden
from hermes_gw.core.identity import EVERYTHING, Identity, user_id


def check_roles(users: Users, caller: Identity, roles: Iterable[str]) -> None:
    for role in roles:
        if lacking := sorted(name for name in users.roles.permissions([role]) if not caller.may(name)):
            named = "every permission" if EVERYTHING in lacking else ", ".join(lacking)
            raise Forbidden(f"This gives or changes the rights of role {role}, which has more than you: {named}.")


def check_user(users: Users, caller: Identity, name: str, roles: Iterable[str] = ()) -> None:
    """For a way in as a user, or new roles for one.

    The roles that the user has now count too: a key with a lesser role still opens their sessions, and so would a
    demotion followed by a key. One who has none of their own, or is new and given none, counts as a usual user.
    """
    user, given = users.find(name), tuple(roles)
    check_roles(users, caller, (*given, *((user.roles if user else given) or (DEFAULT_ROLE,))))


def check_key(users: Users, caller: Identity, name: str, role: str | None, *, front_end: bool) -> None:
    """A front end's key is also a way in as everyone behind it."""
    given = (role,) if role else ()
    check_user(users, caller, name, given)
    if front_end:
        sql = "SELECT DISTINCT roles FROM users WHERE id > ?1 || '/' AND id < ?1 || '0'"
        behind = [each for (roles,) in users.journal.lookup(sql, (user_id(name),)) for each in roles.split()]
        user = users.find(name)
        granted = users.roles.permissions(given or (user.roles if user else ()))
        check_roles(users, caller, [*behind, DEFAULT_ROLE] if granted & {ADMIN, EVERYTHING} else behind)
