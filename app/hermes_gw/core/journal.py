"""The journal: every lasting change is an event appended to a named stream, and every table is derived from events."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from msgspec import Struct

Statement = tuple[str, Sequence[Any]]


class Event(Struct, frozen=True, omit_defaults=True, gc=False):
    """A header: ids, times, figures. It outlives erasure, so it holds nothing that a person or a model wrote.

    A stored event may gain a field with a default; no field changes its meaning.
    """

    erases: ClassVar[bool] = False
    """Appending such an event destroys the stream's earlier bodies, and the pieces whose scope is the stream."""


E = TypeVar("E", bound=Event)


class Piece(Struct, frozen=True, gc=False):
    """Content that recurs. It is stored once per scope, under its digest, in the commit of the event that uses it."""

    scope: str
    digest: bytes
    data: bytes


class Entry(Struct, frozen=True, gc=False):
    """An event on its way in."""

    event: Event
    body: bytes | None = None
    pieces: Sequence[Piece] = ()


class Record(Struct, Generic[E], gc=False):
    """A stored event."""

    stream: str
    version: int
    at: int
    event: E
    size: int
    """The bytes of body and new pieces that it added to the store."""
    body: bytes | None
    """None if it had none or was erased."""


class Projection(Struct, frozen=True):
    """Tables derived from one kind of stream.

    `apply` is deterministic, refuses no event and reads no body: text in a table would escape erasure.
    When `schema` or `revision` changes, the tables are rebuilt from the journal at the next start.
    """

    name: str
    schema: tuple[str, ...]
    apply: Callable[[Record[Any]], Iterable[Statement]]
    revision: int = 1


class StreamKind(Struct, frozen=True):
    """The streams named `prefix/…`: the union of their events, and what is derived from them."""

    prefix: str
    events: Any
    projections: tuple[Projection, ...] = ()


class Journal(Protocol):
    async def append(self, stream: str, expected_version: int, entries: Sequence[Entry]) -> list[Record[Any]]:
        """Store all entries or none, and return once they are on disk.

        Raises VersionConflict unless the stream's length is `expected_version`. If the caller is cancelled, the
        entries may be stored all the same.
        """

    async def read(self, stream: str, after: int = 0) -> list[Record[Any]]:
        """The stream's events past a version, with their bodies."""

    def record(self, stream: str, version: int | None = None) -> Record[Any] | None:
        """One event, by default the last, without the body if that is in cold storage."""

    def piece(self, scope: str, digest: bytes) -> bytes | None: ...

    def lookup(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Rows of a projection, read on the loop: only for a few rows found through an index."""

    async def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Rows of a projection, read off the loop."""

    async def freeze(self, stream: str, except_versions: Collection[int]) -> None:
        """Move the stream's bodies and pieces to cold storage. Reading them works as before."""

    async def drop(self, streams: Sequence[tuple[str, int]]) -> None:
        """Forget claims that have expired: each stream goes whole, if it is still at the given version."""

    async def expire_pieces(self, scope_prefix: str, unused_since: int) -> None:
        """Destroy the pieces under these scopes that no event has used since the given time."""

    async def scrub(self) -> None:
        """Remove from disk the last traces of what was destroyed."""
