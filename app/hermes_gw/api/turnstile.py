"""Lets turns in at the pace of the processor, and refuses at the least cost what is too many to wait.

The watermarks count open turns, which mostly wait for a model. If thousands began at once, every pass of the loop would
take seconds, for answers, refusals and health checks alike. So each pass lets a few in, and the others stand in line.
"""

import asyncio
import re
from collections import deque
from typing import Any

import msgspec

from hermes_gw.api.requests import ApiRequest, error_body, header
from hermes_gw.gateway.admission import overloaded

TURNS_A_PASS = 32

# It only decides who need not stand in line. Whether the caller may ask for it is checked as ever.
_PRESSING = re.compile(rb'"priority"\s*:\s*"(?:high|urgent)"|"message"\s*:\s*"[/!](?i:stop|approve|deny)')
_ERROR = overloaded()
_BODY = msgspec.json.encode(error_body(_ERROR))
_HEADERS = [
    (b"content-type", b"application/json"),
    (b"content-length", b"%d" % len(_BODY)),
    (b"retry-after", b"%d" % (_ERROR.retry_after or 1)),
]


class Turnstile:
    def __init__(self) -> None:
        self._entered = 0
        """In this pass."""
        self._line: deque[asyncio.Future[None]] = deque()

    def enter(self) -> bool:
        """False if it has to `wait`."""
        if not self._entered:
            asyncio.get_running_loop().call_soon(self._next_pass)
        self._entered += 1
        return self._entered <= TURNS_A_PASS

    def _next_pass(self) -> None:
        self._entered = 0
        while self._line and self._entered < TURNS_A_PASS:
            if not (waiting := self._line.popleft()).done():
                self.enter()
                waiting.set_result(None)

    async def wait(self, request: ApiRequest, send: Any) -> bool:
        """False if it has been refused."""
        if await _is_pressing(request):
            return True
        gateway = request.gateway
        if len(self._line) < gateway.caps.settings.backpressure.high // 2:
            if not self.enter():
                self._line.append(waiting := asyncio.get_running_loop().create_future())
                await waiting
            return True
        gateway.metrics.refusals.labels(_ERROR.code).inc()
        await send({"type": "http.response.start", "status": _ERROR.status, "headers": _HEADERS})
        await send({"type": "http.response.body", "body": _BODY})
        return False


async def _is_pressing(request: ApiRequest) -> bool:
    """No key has been checked yet, so only the body's first piece is read."""
    receive = request.receive
    held: list[Any] = [await receive()]

    async def again() -> Any:
        return held.pop() if held else await receive()

    request.receive = again
    asked = (header(request, "X-Priority") or "").lower()
    return asked in ("high", "urgent") or _PRESSING.search(held[0].get("body", b"")) is not None
