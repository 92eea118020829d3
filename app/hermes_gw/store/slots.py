"""Where every erasable byte lies.

Deleting rows makes SQLite move their neighbours, and a move can leave a copy behind that `secure_delete` never
clears. So a slot is never deleted or resized: it is overwritten with zeros where it lies, and then used again for
content of the same size class.
"""

import sqlite3
import zlib
from collections.abc import Iterable

_PLAIN, _COMPRESSED = 1, 2
_PREFIX = 5  # The kind, then the length.


def _size_class(length: int) -> int:
    """Four classes to each doubling, so that a tenth is padding on average."""
    step = max(32, 1 << (length.bit_length() - 3)) if length > 32 else 32
    return -(-length // step) * step


def content(slot: bytes) -> bytes:
    """Raises zlib.error if a compressed slot is damaged."""
    data = slot[_PREFIX : _PREFIX + int.from_bytes(slot[1:_PREFIX])]
    return zlib.decompress(data) if is_compressed(slot) else data


def is_compressed(slot: bytes) -> bool:
    return slot[:1] == bytes([_COMPRESSED])


class Slots:
    """For the writer's connection, inside its transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.reset()

    def reset(self) -> None:
        """After a rollback, read again which size classes have a free slot."""
        self._free_sizes = {size for (size,) in self._connection.execute("SELECT DISTINCT size FROM free_slots")}

    def put(self, data: bytes, *, compress: bool = False) -> int:
        execute = self._connection.execute
        data = zlib.compress(data, 9) if compress else data
        size = _size_class(len(data) + _PREFIX)
        padded = b"%c%b%b" % (_COMPRESSED if compress else _PLAIN, len(data).to_bytes(4), data)
        padded = padded.ljust(size, b"\0")
        if size in self._free_sizes:
            if free := execute("SELECT slot FROM free_slots WHERE size = ? LIMIT 1", (size,)).fetchone():
                execute("DELETE FROM free_slots WHERE size = ? AND slot = ?", (size, free[0]))
                with self._connection.blobopen("slots", "data", free[0]) as blob:
                    blob.write(padded)
                return int(free[0])
            self._free_sizes.discard(size)
        return execute("INSERT INTO slots (data) VALUES (?)", (padded,)).lastrowid or 0

    def release(self, slots: Iterable[int]) -> None:
        for slot in slots:
            with self._connection.blobopen("slots", "data", slot) as blob:
                size = len(blob)
                blob.write(bytes(size))
            self._connection.execute("INSERT INTO free_slots VALUES (?, ?)", (size, slot))
            self._free_sizes.add(size)
