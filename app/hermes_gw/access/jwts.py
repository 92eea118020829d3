"""Checks JWTs of the one configured issuer. It is imported only if there is one."""

import asyncio
import time
from typing import Any

import aiohttp
import jwt
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from yarl import URL

from hermes_gw.access.settings import JwtSettings
from hermes_gw.core.errors import ConfigError, Unauthorized, Unavailable
from hermes_gw.outbound.client import Client, explain

# A public key is never taken for a shared secret, whatever a token says of its algorithm.
_SHARED = ["HS256", "HS384", "HS512"]
_PUBLIC = [*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA"]
_LEEWAY_SECONDS = 30
_KEYS_HOLD_SECONDS, _ASK_AGAIN_SECONDS = 600, 10
_TIMEOUT = aiohttp.ClientTimeout(10)


class Jwts:
    def __init__(self, settings: JwtSettings, client: Client) -> None:
        """Raises ConfigError."""
        self.settings = settings
        self._client = client
        self._fixed: Any = settings.secret and str(settings.secret)
        if settings.public_key:
            try:
                self._fixed = load_pem_public_key(settings.public_key.encode())
            except ValueError:
                raise ConfigError("auth.jwt.public_key is not a public key in PEM form.") from None
        self._keys: dict[str | None, Any] = {}
        self._asked_at = -float(_KEYS_HOLD_SECONDS)
        self._cause = ""
        self._asking = asyncio.Lock()

    async def verify(self, token: str) -> tuple[str, list[str]]:
        """Its subject, and the roles that it claims."""
        settings = self.settings
        try:
            key = self._fixed or await self._key(jwt.get_unverified_header(token).get("kid"))
            claims = jwt.decode(
                token,
                key,
                _SHARED if settings.secret else _PUBLIC,
                {"require": ["exp", settings.user_claim]},
                audience=settings.audience,
                issuer=settings.issuer,
                leeway=_LEEWAY_SECONDS,
            )
        except (jwt.PyJWTError, TypeError, ValueError) as error:  # The last two: a key of another kind than it names.
            cause = str(error)[:100] if isinstance(error, jwt.PyJWTError) else "its algorithm does not fit the key"
            raise Unauthorized(f"The token is not valid: {cause.rstrip('.')}.") from None
        roles: Any = claims
        path = settings.roles_claim or ""
        for step in [path] if path in claims else path.split("."):
            roles = roles.get(step) if isinstance(roles, dict) else None
        listed = roles.split() if isinstance(roles, str) else roles if isinstance(roles, list) else []
        return str(claims[settings.user_claim]), [role for role in listed if isinstance(role, str)]

    async def _key(self, id: str | None) -> Any:
        """Anyone can send an unknown key id, so the issuer is asked seldom. While it is down, known keys hold."""
        # A fetch counts from its start, so a known key never queues behind one that is under way.
        if id not in self._keys or self._is_due(id):
            async with self._asking:
                if self._is_due(id):
                    self._asked_at = time.monotonic()
                    await self._fetch()
                    self._asked_at = time.monotonic()  # Or after a timeout, each who waited would ask in turn.
        if id not in self._keys and self._cause:
            raise Unavailable(f"The issuer's keys cannot be fetched: {self._cause}.", retry_after=_ASK_AGAIN_SECONDS)
        if id not in self._keys:
            raise Unauthorized("The token is not signed with one of the issuer's keys.")
        return self._keys[id]

    def _is_due(self, id: str | None) -> bool:
        return time.monotonic() - self._asked_at > (_KEYS_HOLD_SECONDS if id in self._keys else _ASK_AGAIN_SECONDS)

    async def _fetch(self) -> None:
        try:
            async with await self._client.send(
                "GET", URL(self.settings.jwks_url or ""), {}, None, _TIMEOUT
            ) as response:
                keys = jwt.PyJWKSet.from_json(await response.text()).keys
        except (aiohttp.ClientError, TimeoutError) as error:
            self._cause = explain(error)
        except (jwt.PyJWTError, ValueError, AttributeError):
            self._cause = f"it answered {response.status} with no key set"
        else:
            signing = [key for key in keys if key.public_key_use in (None, "sig") and key.key_type != "oct"]
            self._keys, self._cause = {key.key_id: key.key for key in signing}, ""
            if len(signing) == 1:
                self._keys[None] = signing[0].key
