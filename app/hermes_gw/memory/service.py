"""Memory and the knowledge base, joined."""

from hermes_gw.core.ids import Clock
from hermes_gw.core.journal import Journal, StreamKind

STREAMS: tuple[StreamKind, ...] = ()


class Memory:
    def __init__(self, journal: Journal, clock: Clock) -> None:
        pass
