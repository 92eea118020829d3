"""An outside service with the interface of memory.proto, as the gateway's memory store."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError
from yarl import URL

from hermes_gw.api.grpc.schema import METHODS, fields_of, message_of
from hermes_gw.core.errors import BadInput, GatewayError, NotFound, OverQuota, Unavailable
from hermes_gw.core.ids import milliseconds
from hermes_gw.memory.contract import Note, NoteKind, Scope
from hermes_gw.memory.settings import ServiceSettings
from hermes_gw.outbound.client import Routes
from hermes_gw.outbound.settings import OutboundSettings

_ERRORS: dict[Status, type[GatewayError]] = {
    Status.INVALID_ARGUMENT: BadInput,
    Status.NOT_FOUND: NotFound,
    Status.RESOURCE_EXHAUSTED: OverQuota,
}
_MOST = 10_000


def _note(fields: dict[str, Any]) -> Note:
    at = milliseconds(datetime.fromisoformat(fields["at"])) if "at" in fields else 0
    return Note(fields["id"], fields.get("text", ""), fields.get("kind", "fact"), at, fields.get("session_id", ""))


class MemoryClient:
    """Implements `MemoryStore`."""

    def __init__(self, settings: ServiceSettings, outbound: OutboundSettings, environment: Mapping[str, str]) -> None:
        url, tls = URL(settings.url), None
        if url.scheme == "https":
            tls = Routes(outbound, environment).tls  # One of its own, since no other client may offer HTTP/2.
            tls.set_alpn_protocols(["h2"])
        self._channel = Channel(url.host, url.port, ssl=tls)
        self._metadata = {"authorization": f"Bearer {settings.api_key}"} if settings.api_key else {}

    def close(self) -> None:
        self._channel.close()

    async def _call(self, name: str, **fields: object) -> dict[str, Any]:
        method = METHODS[f"Memory.{name}"]
        call: Any = UnaryUnaryMethod(self._channel, method.path, method.request, method.reply)
        try:
            return fields_of(await call(message_of(method.request, fields), metadata=self._metadata))
        except GRPCError as error:
            if error.status in _ERRORS:
                raise _ERRORS[error.status]((error.message or error.status.name)[:300]) from error
            # Its own words could be about one person, and this error is given to everybody for a while.
            raise Unavailable(f"it answered {error.status.name}") from error
        except (OSError, StreamTerminatedError, ProtocolError) as error:
            raise Unavailable(f"it cannot be reached ({getattr(error, 'strerror', None) or error})") from error

    async def _notes(self, name: str, scope: Scope, limit: int, **fields: object) -> list[Note]:
        reply = await self._call(name, user=scope.owner, limit=min(limit, _MOST), **fields)
        return list(map(_note, reply.get("items", ())))

    async def write(self, scope: Scope, text: str, kind: NoteKind, replaces: str | None) -> Note:
        session = scope.origin.session
        return _note(
            await self._call("Write", user=scope.owner, text=text, kind=kind, session_id=session, replaces=replaces)
        )

    async def search(self, scope: Scope, query: str, limit: int) -> Sequence[Note]:
        return await self._notes("Search", scope, limit, query=query[:2000])

    async def profile(self, scope: Scope, limit: int) -> Sequence[Note]:
        return await self._notes("GetProfile", scope, limit)

    async def summaries(self, scope: Scope, limit: int) -> Sequence[Note]:
        return await self._notes("GetRecentSummaries", scope, limit)

    async def forget(self, scope: Scope, id: str | None) -> None:
        await self._call("Forget", user=scope.owner, **({"everything": True} if id is None else {"id": id}))

    async def check(self) -> None:
        await self._call("Health")
