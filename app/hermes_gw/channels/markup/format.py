"""What a platform takes: a dialect, and a limit in its own unit."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec import Struct

from hermes_gw.channels.markup.blocks import Block
from hermes_gw.channels.markup.dialect import Dialect


class Part(Struct, frozen=True):
    text: str
    plain: str
    """With no markup and no escapes. It pings nobody; `Dialect.safe` keeps it from being read as markup."""


def code_points(part: Part) -> int:
    return max(len(part.text), len(part.plain))


def utf16_units(part: Part) -> int:
    return max(len(text.encode("utf-16-le")) // 2 for text in (part.text, part.plain))


def utf8_bytes(part: Part) -> int:
    return max(len(text.encode()) for text in (part.text, part.plain))


def json_bytes(part: Part) -> int:
    """As a JSON string, without its quotes."""
    return max(len(msgspec.json.encode(text)) - 2 for text in (part.text, part.plain))


class Format(Struct, frozen=True):
    dialect: Dialect
    limit: int
    measure: Callable[[Part], int] = code_points
    """It is given the part as it would be sent: escaped, and with `plain` made safe."""

    def render(self, blocks: Sequence[Block]) -> Part:
        return Part(self.dialect.render(blocks), self.dialect.plain(blocks))

    def size(self, part: Part) -> int:
        return self.measure(Part(part.text, self.dialect.safe(part.plain)))
