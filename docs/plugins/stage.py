"""An inbound stage: masks card numbers, and refuses private keys."""

import re

from hermes_gw.plugin import Arrival, Plugin, Refusal


async def keep_secrets_out(arrival: Arrival) -> str:
    if "PRIVATE KEY-----" in arrival.text:
        raise Refusal("That holds a private key, so it was neither kept nor sent to a model.")
    return re.sub(r"\b(?:\d{4}[ -]?){3}(\d{4})\b", r"**** \1", arrival.text)


def register(plugin: Plugin) -> None:
    plugin.inbound_stage(keep_secrets_out)
