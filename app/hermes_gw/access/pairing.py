"""Unknown senders who have asked to be let in. A code grants nothing: it only tells an admin which sender is meant."""

import asyncio
import secrets
from collections.abc import Iterator
from datetime import datetime
from typing import ClassVar

import msgspec
from msgspec import Struct

from hermes_gw.core.delivery import ReplyAddress
from hermes_gw.core.errors import NotFound
from hermes_gw.core.ids import DAY, Clock, moment
from hermes_gw.core.journal import Entry, Event, Journal, Projection, Record, Statement, StreamKind

PREFIX = "pairing"
HOLDS = DAY
MAX_OPEN = 200
"""For each channel, since anyone can ask."""
_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"


class Asked(Event, frozen=True, tag="asked"):
    """Body: Details."""

    channel: str
    sender: str


class Closed(Event, frozen=True, tag="closed"):
    erases: ClassVar[bool] = True


class Details(Struct, frozen=True):
    name: str
    address: ReplyAddress
    language: str


def _apply(record: Record[Asked | Closed]) -> Iterator[Statement]:
    code, event = record.stream.removeprefix(f"{PREFIX}/"), record.event
    if isinstance(event, Asked):
        yield "INSERT OR REPLACE INTO pairings VALUES (?, ?, ?, ?)", (code, event.channel, event.sender, record.at)
    else:
        yield "DELETE FROM pairings WHERE code = ?", (code,)


_SCHEMA = ("CREATE TABLE pairings (code TEXT PRIMARY KEY, channel TEXT, sender TEXT, at INTEGER) WITHOUT ROWID",)
STREAMS = StreamKind(PREFIX, Asked | Closed, (Projection("pairings", _SCHEMA, _apply),))


class Pairing(Struct, frozen=True):
    code: str
    channel: str
    sender: str
    name: str
    """As the sender chose it, so it proves nothing."""
    expires_at: datetime


class Pairings:
    def __init__(self, journal: Journal, clock: Clock) -> None:
        self._journal = journal
        self._clock = clock
        self._lock = asyncio.Lock()

    async def ask(self, sender: str, details: Details) -> str | None:
        """The sender's code, the same while it holds. None if too many are open."""
        channel = details.address.channel
        async with self._lock:
            sql = "SELECT sender, code FROM pairings WHERE channel = ? AND at > ?"
            codes: dict[str, str] = dict(self._journal.lookup(sql, (channel, self._clock() - HOLDS)))
            if sender not in codes and len(codes) < MAX_OPEN:
                codes[sender] = "".join(secrets.choice(_LETTERS) for _ in range(8))
                entry = Entry(Asked(channel, sender), msgspec.msgpack.encode(details))
                await self._journal.append(f"{PREFIX}/{codes[sender]}", 0, [entry])
            return codes.get(sender)

    def find(self, typed: str) -> tuple[Pairing, Details]:
        code = "".join(filter(str.isalnum, typed)).upper()
        record = self._journal.record(f"{PREFIX}/{code}")
        if record is None or record.body is None or record.at <= self._clock() - HOLDS:
            raise NotFound("There is no such code, or it is over a day old. `hermes-gw pairing list` shows them.")
        details, asked = msgspec.msgpack.decode(record.body, type=Details), record.event
        return Pairing(code, asked.channel, asked.sender, details.name, moment(record.at + HOLDS)), details

    def listing(self, after: str, limit: int) -> list[Pairing]:
        sql = "SELECT code FROM pairings WHERE code > ? AND at > ? ORDER BY code LIMIT ?"
        return [
            self.find(code)[0] for (code,) in self._journal.lookup(sql, (after, self._clock() - HOLDS + 1000, limit))
        ]

    async def close(self, code: str) -> None:
        async with self._lock:
            if (record := self._journal.record(f"{PREFIX}/{code}")) and isinstance(record.event, Asked):
                await self._journal.append(record.stream, record.version, [Entry(Closed())])

    async def expire(self) -> None:
        due = self._clock() - HOLDS
        for (code,) in await self._journal.query("SELECT code FROM pairings WHERE at <= ?", (due,)):
            await self.close(code)
        await self._journal.expire_claims(f"{PREFIX}/", due)
