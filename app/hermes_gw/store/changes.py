"""The changes to a journal as data, so that a cluster's log can carry them. Each does the same on every replica."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from hermes_gw.core.errors import StorageError
from hermes_gw.core.ids import random_bytes
from hermes_gw.core.journal import Entry, Piece, Record
from hermes_gw.store.chain import SALT_BYTES
from hermes_gw.store.kinds import Kinds
from hermes_gw.store.tables import Tables


class Gap(StorageError):
    """This replica lacks events that others have."""


class Append(Struct, frozen=True, tag="append"):
    stream: str
    expected: int
    at: int
    seed: bytes
    """Of the bodies' salts."""
    entries: list[tuple[bytes, bytes | None, list[Piece]]]
    """Header, body and pieces. A header is stored as it came, with the fields that only a newer release knows."""

    @classmethod
    def of(cls, stream: str, expected: int, entries: Sequence[Entry], at: int) -> "Append":
        wire = [(msgspec.json.encode(entry.event), entry.body, list(entry.pieces)) for entry in entries]
        return cls(stream, expected, at, random_bytes(), wire)

    def apply(self, tables: Tables, kinds: Kinds) -> list[Record[Any]]:
        entries, given = [], []
        for place, (header, body, pieces) in enumerate(self.entries):
            entries.append(Entry(kinds.event(self.stream, header), body, pieces))
            given.append((header, sha256(self.seed + place.to_bytes(4)).digest()[:SALT_BYTES]))
        # Other kinds of stream may have been forgotten meanwhile, as claims are. A session never is.
        if self.stream.startswith("session/") and tables.head(self.stream)[0] < self.expected:
            raise Gap(f"Events of {self.stream} are missing on this node.")
        return tables.append(self.stream, self.expected, entries, self.at, given)


class Freeze(Struct, frozen=True, tag="freeze"):
    stream: str
    except_versions: list[int]

    def apply(self, tables: Tables, kinds: Kinds) -> None:
        tables.freeze(self.stream, self.except_versions)


class DropClaims(Struct, frozen=True, tag="drop_claims"):
    streams: list[str]
    unused_since: int

    def apply(self, tables: Tables, kinds: Kinds) -> None:
        tables.drop_claims(self.streams, self.unused_since)


class DropPieces(Struct, frozen=True, tag="drop_pieces"):
    keys: list[tuple[str, bytes]]
    unused_since: int

    def apply(self, tables: Tables, kinds: Kinds) -> None:
        tables.drop_pieces(self.keys, self.unused_since)


Change = Append | Freeze | DropClaims | DropPieces
