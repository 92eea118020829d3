"""A file of a session's workspace, as its events name it."""

from msgspec import Struct


class StoredFile(Struct, frozen=True, array_like=True, gc=False):
    hash: str
    size: int
    executable: bool = False
