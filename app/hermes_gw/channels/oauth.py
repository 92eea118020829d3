"""OAuth 2.0 token endpoints, and keeping a refresh token that changes with each use beside a listener's cursor."""

import asyncio
import base64
import hashlib
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from hermes_gw.channels.contract import Host
from hermes_gw.channels.errors import BadCredentials, TryLater, Undeliverable
from hermes_gw.channels.http import Http


class Grant(Struct):
    access_token: str = ""
    expires_in: float | str = 3600
    refresh_token: str = ""
    error: str = ""


async def grant(http: Http, url: URL, fields: Mapping[str, str], headers: Mapping[str, str] | None = None) -> Grant:
    """A refusal is the credentials' fault, never that of the message for which a token was wanted."""
    try:
        reply = await http.call("POST", url, headers, data=fields)
        if not (granted := reply.json(Grant)).access_token or not reply.ok:
            raise BadCredentials(granted.error[:200]) if reply.ok and granted.error else reply.error(granted.error)
    except (Undeliverable, BadCredentials) as error:
        raise BadCredentials(f"no token was granted: {error}") from None
    return granted


class _State(Struct, frozen=True):
    cursor: bytes = b""
    sealed: bytes = b""


class Keeper:
    """A host keeps one value, and this makes two of it."""

    def __init__(self, host: Host, refresh_token: str | None, client_secret: str | None) -> None:
        """The newest token is sealed with the configured secrets, so a change of those also puts it aside."""
        self._host = host
        self._configured = str(refresh_token or "")
        key = hashlib.sha256(f"{client_secret}\n{refresh_token}".encode()).digest()
        self._seal = Fernet(base64.urlsafe_b64encode(key))
        self._newest = ""
        self._lock = asyncio.Lock()

    @property
    def cursor(self) -> bytes:
        return self._state.cursor

    async def advance(self, cursor: bytes) -> None:
        await self._change(cursor=cursor)

    async def refresh(
        self, url: URL, fields: Mapping[str, str], headers: Mapping[str, str] | None = None
    ) -> tuple[str, float]:
        """An access token and its life, as `Token` wants them."""
        if not self._newest:
            self._newest = self._configured
            with suppress(InvalidToken):
                self._newest = self._seal.decrypt(self._state.sealed).decode()
        self._host.http.conceal(self._newest)
        asked = {**fields, "grant_type": "refresh_token", "refresh_token": self._newest}
        granted = await grant(self._host.http, url, asked, headers)
        if granted.refresh_token not in ("", self._newest):
            self._newest = granted.refresh_token
            try:
                await self._change(sealed=self._seal.encrypt(self._newest.encode()))
            except TryLater as error:
                self._host.warn(f"the new refresh token was not stored, so a restart now would lose it: {error}")
        return granted.access_token, float(granted.expires_in)

    @property
    def _state(self) -> _State:
        kept = self._host.recall()
        return msgspec.msgpack.decode(kept, type=_State) if kept else _State()

    async def _change(self, **fields: bytes) -> None:
        async with self._lock:
            await self._host.keep(msgspec.msgpack.encode(replace(self._state, **fields)))
