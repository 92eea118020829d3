"""`POST /api/chat`."""

from collections.abc import AsyncIterator

import msgspec
from litestar import Response, post

from hermes_gw.access.roles import CHAT
from hermes_gw.api.requests import ApiRequest, Json, header, shaped, traceparent
from hermes_gw.api.turns import KEEP_ALIVE, Chat, event_stream, events, idempotency
from hermes_gw.engine.results import TurnResult
from hermes_gw.gateway.commands import Said
from hermes_gw.gateway.inbound import Receipt


@post("/api/chat", status_code=200, permission=CHAT, body=Chat)
async def chat(request: ApiRequest) -> Response[TurnResult]:
    """One turn. With `stream`, the reply is server-sent events. A repeated Idempotency-Key gets the first answer."""
    fields = await request.json()
    asked, identity = shaped(fields, Chat), request.user
    key = idempotency(header(request, "Idempotency-Key"), fields)
    inbound = asked.inbound(identity, "cli" if identity.operator else "api", key, bool(asked.stream))
    if parent := traceparent(request):
        inbound = msgspec.structs.replace(inbound, traceparent=parent)
    if identity.operator and asked.session_id:
        await request.own_session(asked.session_id)
    receipt = await request.gateway.commands.submit(inbound)
    if asked.stream:
        return event_stream(_stream(receipt, request.control.server.keep_alive), {})  # type: ignore[return-value]
    return Json(await receipt.result())


async def _stream(receipt: Receipt | Said, quiet: float) -> AsyncIterator[bytes]:
    async for batch in events(receipt, quiet):
        lines = [b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event)) for event in batch]
        yield b"".join(lines) or KEEP_ALIVE


ROUTES = [chat]
