"""Channels' health; for admins also pairing, linked accounts and dead letters."""

from hermes_gw.access.roles import ADMIN
from hermes_gw.console.visit import PAGE, Shown, Visit


async def show(visit: Visit) -> Shown:
    channels = visit.gateway.channels
    shown: Shown = {"channels": channels.statuses()}
    if not visit.user.may(ADMIN):
        return shown
    accounts, letters = visit.number("accounts") or 0, visit.number("letters") or 0
    pairings = channels.pairings.listing(visit.given.get("codes", ""), PAGE + 1)
    linked = await channels.accounts.listing(accounts, PAGE + 1)
    dead = await channels.posts.dead_letters(None, letters, PAGE + 1)
    return shown | {
        "pairings": visit.paged(pairings, lambda pairing: pairing.code, "codes"),
        "accounts": visit.paged(linked, lambda _: accounts + PAGE, "accounts"),
        "letters": visit.paged(dead, lambda _: letters + PAGE, "letters"),
        "roles": list(visit.gateway.users.roles.all),
    }
