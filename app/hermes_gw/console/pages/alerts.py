"""Each rule with its value now, and what has fired."""

from hermes_gw.console.visit import PAGE, Shown, Visit


async def show(visit: Visit) -> Shown:
    alerts, skip = visit.insight.alerts, visit.number("cursor") or 0
    return {
        "rules": await alerts.statuses(),
        "interval": alerts.settings.interval,
        "history": visit.paged(await alerts.history.listing(skip, PAGE + 1), lambda _: skip + PAGE),
    }
