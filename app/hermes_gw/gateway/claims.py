"""Names that clients choose: idempotency keys and conversation ids. Each is a stream, so only one claim can win.

A claim is made before what it points at exists. If that never came to be, the claim is void and can be made again.
"""

import asyncio
from hashlib import sha256
from weakref import WeakValueDictionary

from hermes_gw.core.ids import DAY
from hermes_gw.core.journal import Entry, Event, Journal, Record, StreamKind

IDEMPOTENCY = "idempotency"
CONVERSATION = "conversation"
IDEMPOTENCY_HOLDS = DAY


class Claimed(Event, frozen=True, tag="claimed"):
    session: str
    turn: str = ""
    request: str = ""
    """A digest of the request, salted with the key."""


STREAMS = (StreamKind(IDEMPOTENCY, Claimed), StreamKind(CONVERSATION, Claimed))


def fingerprint(*parts: str | bytes) -> str:
    """Clients' names may say something of their content, so only a digest is stored."""
    digest = sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8) + data)
    return digest.hexdigest()[:32]


class Claims:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, stream: str) -> asyncio.Lock:
        """Held from reading a claim until what it points at exists, so that a rival does not take it for void."""
        return self._locks.setdefault(stream, asyncio.Lock())

    def current(self, stream: str) -> Record[Claimed] | None:
        return self._journal.record(stream)

    async def claim(self, stream: str, replacing: Record[Claimed] | None, claim: Claimed) -> None:
        await self._journal.append(stream, replacing.version if replacing else 0, [Entry(claim)])
