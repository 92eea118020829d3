"""The two ways in which X hands direct messages over."""

import asyncio
import base64
import hashlib
import hmac
import re
from typing import Any

import msgspec
from msgspec import Struct, field

from hermes_gw.channels.contract import Incoming, WebReply, WebRequest
from hermes_gw.channels.errors import Forged, Malformed, Throttled, TryLater
from hermes_gw.channels.x.account import Account
from hermes_gw.channels.x.api import Problem
from hermes_gw.channels.x.events import Id, Includes, Polled, Pushed, User, polled, pushed

FIRST_PAGE = 10
"""X charges for each message that it returns, and most polls find nothing new."""
_QUERY = {
    "event_types": "MessageCreate",
    "dm_event.fields": "id,text,created_at,dm_conversation_id,attachments,entities",
    "expansions": "sender_id,attachments.media_keys",
    "media.fields": "url,variants",
}


class _Meta(Struct):
    next_token: str = ""


class _Page(Struct):
    data: tuple[dict[str, Any], ...] = ()
    """Each is read by itself, so that one that cannot be read keeps out no other."""
    includes: Includes = field(default_factory=Includes)
    meta: _Meta | None = None
    errors: tuple[Problem, ...] = ()


class _Envelope(Struct):
    """The Activity API wraps in `data.payload` what the older Account Activity API sends bare."""

    data: "_Envelope | None" = None
    payload: "_Envelope | None" = None
    direct_message_events: tuple[Pushed, ...] = ()


def _number(event: dict[str, Any]) -> int:
    try:
        return int(msgspec.convert(event.get("id"), Id))
    except msgspec.ValidationError:
        raise TryLater("X lists a message that has no id") from None


class Polling(Account):
    async def listen(self) -> None:
        me, keeper = self._user or await self._identify(), self._api.keeper
        user, _, kept = keeper.cursor.decode().partition(" ")
        if user == me.id:
            newest = int(kept)
        else:  # All that came before the first start is history.
            newest = max(map(_number, (await self._page("")).data), default=0)
            await keeper.advance(f"{me.id} {newest}".encode())
            await asyncio.sleep(self._settings.poll_every)
        while True:
            news = await self._after(newest, me)
            await self._host.take(*filter(None, (news[id] for id in sorted(news))))
            if news:
                await keeper.advance(f"{me.id} {(newest := max(news))}".encode())
            await asyncio.sleep(self._settings.poll_every)

    async def _after(self, known: int, me: User) -> dict[int, Incoming | None]:
        """There is no asking for what is new: pages run from the newest, and are read up to a known message."""
        news: dict[int, Incoming | None] = {}
        token = ""
        while True:
            page = await self._page(token)
            new = [event for event in page.data if _number(event) > known]
            news |= {_number(event): self._read(event, page.includes, me) for event in new}
            if len(new) < len(page.data) or not (token := page.meta.next_token if page.meta else ""):
                return news

    def _read(self, event: dict[str, Any], includes: Includes, me: User) -> Incoming | None:
        try:
            return polled(msgspec.convert(event, Polled), includes, self._host.name, me)
        except msgspec.ValidationError as error:
            self._host.warn(f"a message was skipped, as it is not in X's format: {error}")
            return None

    async def _page(self, token: str) -> _Page:
        """A limit is waited out in place: to start over could meet it at the same page for ever."""
        size = {"max_results": "100", "pagination_token": token} if token else {"max_results": str(FIRST_PAGE)}
        while True:
            try:
                page = await self._api.call("GET", (self._api.url / "dm_events").with_query(_QUERY | size), _Page)
            except Throttled as error:
                await asyncio.sleep(max(error.seconds or 0, self._settings.poll_every))
                continue
            if page.errors and not (page.data or page.meta):
                raise TryLater(f"X lists no messages ({page.errors[0].detail[:200]})")
            self._host.heard()
            return page


def signature(secret: str, body: bytes) -> str:
    return "sha256=" + base64.b64encode(hmac.digest(secret.encode(), body, hashlib.sha256)).decode()


class Webhook(Account):
    async def receive(self, request: WebRequest) -> WebReply:
        secret = str(self._settings.consumer_secret)
        if request.method == "GET":
            # Anyone can ask, and the answer is the signature that an event with this body would have.
            if not re.fullmatch(r"[A-Za-z0-9+/=_-]{1,200}", challenge := request.query.get("crc_token", "")):
                raise Forged("its crc_token is not one of X's")
            answer = {"response_token": signature(secret, challenge.encode())}
            return WebReply(msgspec.json.encode(answer), "application/json")
        given = request.headers.get("x-twitter-webhooks-signature", "")
        if not hmac.compare_digest(given.encode(), signature(secret, request.body).encode()):
            raise Forged("its signature is wrong")
        try:
            envelope = msgspec.json.decode(request.body, type=_Envelope)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Malformed(str(error)) from None
        self._host.heard()
        events = (envelope.data.payload if envelope.data and envelope.data.payload else envelope).direct_message_events
        me = self._user or await self._identify()
        await self._host.take(*filter(None, (pushed(event, self._host.name, me) for event in events)))
        return WebReply()
