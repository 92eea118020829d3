"""The intents, and what each chooses."""

from hermes_gw.console.visit import Shown, Visit


async def show(visit: Visit) -> Shown:
    intents = visit.gateway.intents
    return {
        "intents": intents.effects,
        "trained": intents.own is not None,
        "examples": intents.classifier.examples,
        "problem": intents.problem,
    }
