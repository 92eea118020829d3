"""What the cluster's log holds. Members of different releases read it, so its structs change as stored events do."""

import msgspec
from msgspec import Struct

from hermes_gw.store.changes import Change


class Chunk(Struct, frozen=True, tag="chunk"):
    """Of a blob."""

    session: str
    hash: str
    offset: int
    data: bytes
    is_last: bool


class Links(Struct, frozen=True, tag="links"):
    source: str
    target: str
    hashes: list[str]


class Part(Struct, frozen=True, tag="part"):
    """Of a message that is too large for the engine. It does nothing by itself."""

    data: bytes


class Whole(Struct, frozen=True, tag="whole"):
    """Stands for the message whose parts lie at these places."""

    parts: list[int]


Content = Change | Chunk | Links | Part | Whole


class Message(Struct, frozen=True):
    id: str
    epoch: int | None
    """Its sender's. None where no fence is needed."""
    content: Content


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Message).decode
