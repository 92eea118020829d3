"""X's API: both ways of acting as its user, and what its errors mean."""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec import Struct
from yarl import URL

from hermes_gw.channels.contract import Host
from hermes_gw.channels.errors import Throttled, TryLater
from hermes_gw.channels.http import Reply, Token
from hermes_gw.channels.oauth import Keeper
from hermes_gw.channels.x.settings import XSettings

T = TypeVar("T")

_WINDOW_SECONDS = 900


class Problem(Struct):
    title: str = ""
    detail: str = ""


class Api:
    def __init__(self, settings: XSettings, host: Host) -> None:
        self.url = URL(settings.api_url) / "2"
        self.keeper = Keeper(host, settings.refresh_token, settings.client_secret)
        self._settings = settings
        self._host = host
        self._token = Token(host.http, self._refresh)

    async def authorized(self, method: str, url: URL, work: Callable[[dict[str, str]], Awaitable[T]]) -> T:
        """`work` is given the request's headers."""
        if self._settings.client_id and self._settings.refresh_token:
            return await self._token.use(lambda token: work({"Authorization": f"Bearer {token}"}))
        return await work({"Authorization": _signed(self._settings, method, url, self._host.now() // 1000)})

    async def call(self, method: str, url: URL, kind: type[T], json: Any = None) -> T:
        async def attempt(headers: dict[str, str]) -> T:
            if not (reply := await self._host.http.call(method, url, headers, json=json, timeout=60)).ok:
                raise self._failure(reply)
            return reply.json(kind)

        return await self.authorized(method, url, attempt)

    def _failure(self, reply: Reply) -> Exception:
        if reply.status == 429:
            reset = reply.headers.get("x-rate-limit-reset", "")
            seconds = int(reset[:12]) - self._host.now() / 1000 if reset.isdecimal() else 60
            # When the day's quota is used up, the header still tells of the short window.
            return Throttled("X's rate limit is reached", min(max(seconds, 1) if seconds > -5 else 60, _WINDOW_SECONDS))
        problem = reply.json(Problem)
        error = reply.error(problem.detail or problem.title)
        return TryLater(f"{error}; has the app run out of credit?") if reply.status == 402 else error

    async def _refresh(self) -> tuple[str, float]:
        settings, headers = self._settings, None
        if settings.client_secret:
            pair = base64.b64encode(f"{settings.client_id}:{settings.client_secret}".encode()).decode()
            headers = {"Authorization": f"Basic {pair}"}
        return await self.keeper.refresh(self.url / "oauth2/token", {"client_id": settings.client_id}, headers)


def _encoded(texts: Iterable[object]) -> list[str]:
    return [quote(str(text), safe="") for text in texts]


def _signed(settings: XSettings, method: str, url: URL, now: int) -> str:
    """OAuth 1.0a (RFC 5849). A JSON body is not part of the signature."""
    fields = {
        "oauth_consumer_key": str(settings.consumer_key),
        "oauth_nonce": secrets.token_hex(15),
        "oauth_signature_method": "HMAC-SHA1",
        "oauth_timestamp": str(now),
        "oauth_token": str(settings.access_token),
        "oauth_version": "1.0",
    }
    parameters = "&".join("=".join(pair) for pair in sorted(map(_encoded, [*fields.items(), *url.query.items()])))
    base = "&".join(_encoded((method, url.with_query(None), parameters)))
    key = "&".join(_encoded((settings.consumer_secret, settings.access_secret)))
    fields["oauth_signature"] = base64.b64encode(hmac.digest(key.encode(), base.encode(), hashlib.sha1)).decode()
    return "OAuth " + ", ".join('{}="{}"'.format(*_encoded(pair)) for pair in fields.items())
