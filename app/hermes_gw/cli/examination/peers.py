"""What the configuration names: models, channels and MCP servers. Nothing else is contacted."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import aiohttp
from yarl import URL

from hermes_gw.api.findings import Finding
from hermes_gw.cli.examination.box import MOST_SKEW, SET_THE_CLOCK
from hermes_gw.core.messages import Message, Text
from hermes_gw.core.tasks import within
from hermes_gw.gateway.channels.channel import Channel
from hermes_gw.models.endpoint import Exchange
from hermes_gw.models.errors import ModelError
from hermes_gw.models.lessons import Lessons
from hermes_gw.models.model import Model
from hermes_gw.models.request import Delta, Request
from hermes_gw.models.settings import ModelSettings
from hermes_gw.outbound.client import Client
from hermes_gw.tools.mcp.servers import Servers
from hermes_gw.tools.mcp.settings import McpServerSettings

PATIENCE_SECONDS = 30.0

_WAY_THERE = "that a firewall or `outbound.proxy` is not in the way"
_MODEL_FIXES = {
    "refused": "Correct its `url`, `model` or `api_key`, as the message says, and reload.",
    "rejected": "Check its `provider`, `parameters` and `quirks`.",
    "busy": "Try again later. If it lasts, raise the limit at its provider, or give it a `fallback`.",
    "timeout": f"If its server is loading the model, try again. Else check {_WAY_THERE}.",
}


class _Answers(Exception):
    """Ends the call at its first word, so that it costs next to nothing."""


def _hang_up(delta: Delta) -> None:
    raise _Answers


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].rstrip('.')}."


async def _try(model: Model) -> str:
    """A real call: many servers list their models to anyone, whatever the key."""
    await model.prepare()
    endpoint = model.endpoint
    if model.settings.kind == "embedding":
        return f"It gives vectors of {len((await endpoint.embed(['hello'], None)).vectors[0]):,} dimensions"
    if model.settings.kind == "transcription":
        await endpoint.ask_facts()
        return "Its server answers, though no sound was sent"
    with suppress(_Answers):
        await endpoint.chat(Request("", [Message("user", (Text("Say OK."),))]), Exchange(), _hang_up, Lessons())
    return f"It answers, with a window of {endpoint.window:,} tokens{'' if endpoint.known_window else ' assumed'}"


async def model(model: Model) -> Finding:
    part, began, is_local = f"model {model.name}", time.monotonic(), model.child is not None
    try:
        found = await within(_try(model), None if is_local else PATIENCE_SECONDS)
        return Finding(part, "ok", f"{found} ({time.monotonic() - began:.1f} s).")
    except TimeoutError:
        failure = ModelError("timeout", f"it did not answer within {PATIENCE_SECONDS:g} s")
    except ModelError as error:
        failure = error
    start = "Check its `path` and `server`." if is_local else f"Start its server. Check its `url`, and {_WAY_THERE}."
    passes = (
        failure.fault in ("busy", "malformed")
        or (failure.fault == "timeout" and model.queue.running > 0)
        or (failure.fault == "refused" and model.settings.kind == "transcription" and "404" in failure.message)
    )
    fix = _MODEL_FIXES.get(failure.fault, start)
    return Finding(part, "warning" if passes else "failed", sentence(failure.message), fix)


async def channel(channel: Channel, *, serving: bool) -> Finding:
    """By the check that the channel makes anyway, on its own adapter: no second connection takes messages."""
    part, health = f"channel {channel.name}", channel.health
    page = f"docs/channels/{channel.settings.__struct_config__.tag}.md"
    if not (serving or channel.adapter.capabilities.checks_alone):
        fix = "Start the gateway, and run `hermes-gw doctor` again."
        return Finding(part, "warning", "Its credentials can be tried only by taking its messages.", fix)
    await channel.check()
    if health.failed_checks or health.halted or health.state == "unhealthy":
        fix = f"Check its credentials and `api_url`, and {_WAY_THERE}; then reload. See {page}."
        return Finding(part, "failed", sentence(health.cause), fix)
    if health.state != "healthy":
        cause = (
            health.cause if health.failed_listens or health.failed_sends else "its platform is slow, or wants a pause"
        )
        return Finding(part, "warning", sentence(cause), f"Try again later. If it lasts, see {page}.")
    if channel.warning:
        return Finding(part, "warning", sentence(channel.warning), f"See {page}.")
    return Finding(part, "ok", "It is healthy." if serving else "It passes its check.")


async def mcp_servers(servers: Servers, configured: Sequence[McpServerSettings]) -> list[Finding]:
    """A gateway that serves is not made to start a second copy of a program, which might hold a lock."""
    with suppress(TimeoutError):
        await within(servers.ready(patient=True), PATIENCE_SECONDS)
    notes, findings = servers.notes(), []
    for settings in configured:
        note = notes.get(part := f"mcp {settings.id}", "starting")
        if note.startswith("connected") and "left out" in note:
            findings.append(Finding(part, "warning", sentence(note), "Mend those tools' schemas in the server."))
        elif note.startswith("connected"):
            findings.append(Finding(part, "ok", sentence(note)))
        else:
            run = "Run its `command` by hand as the gateway's user. Check its `args`, `env` and `cwd`."
            reach = f"Start it. Check its `url`, `transport` and `headers`, and {_WAY_THERE}."
            said = "it has not answered yet" if note == "starting" else note
            findings.append(Finding(part, "failed", sentence(said), run if settings.command else reach))
    return findings


async def _skew(client: Client, url: str) -> timedelta | None:
    with suppress(aiohttp.ClientError, TimeoutError, KeyError, ValueError, TypeError):
        async with await client.send("HEAD", URL(url), {}, None, aiohttp.ClientTimeout(5)) as reply:
            return datetime.now(UTC) - parsedate_to_datetime(reply.headers["Date"])
    return None


async def clock_by_models(client: Client, models: Sequence[ModelSettings]) -> Finding:
    """No time server is configured, so the models' servers stand in. One that agrees is enough."""
    skews = await asyncio.gather(*(_skew(client, url) for url in {model.url for model in models if model.url}))
    least = min((skew for skew in skews if skew is not None), key=abs, default=None)
    now = f"It is {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    if least is not None and abs(least) > MOST_SKEW:
        way = f"{abs(least).total_seconds():,.0f} s {'ahead of' if least > timedelta() else 'behind'}"
        return Finding("clock", "warning", f"{now}, which is {way} the models' servers.", SET_THE_CLOCK)
    return Finding("clock", "ok", f"{now}{'' if least is None else ', as on the server of a model'}.")
