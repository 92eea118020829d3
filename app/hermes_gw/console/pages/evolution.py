"""The strategy with its versions, what the optimiser proposes, and the experiments."""

from hermes_gw.console.visit import Shown, Visit
from hermes_gw.core.ids import moment
from hermes_gw.models.settings import AUTO

_LATEST = 20


async def show(visit: Visit) -> Shown:
    gateway, evolution = visit.gateway, visit.insight.evolution
    book = evolution.book
    latest = sorted({*book.running, *book.experiments[-_LATEST:]}, key=lambda one: (bool(one.finished), -one.number))
    return {
        "auto": evolution.settings.auto,
        "routed": any(agent.model == AUTO for agent in gateway.agents.all.values()),
        "current": book.current,
        "versions": [(version, moment(version.at)) for version in book.versions[: -_LATEST - 1 : -1]],
        "changes": await evolution.propose(),
        "experiments": [await evolution.report(one) for one in latest],
    }
