"""What a transport tells the server's owner and each caller, since the SDK's errors do not say whether a call ran."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Broken(Exception):
    """The connection failed, not the tool. The message is a clause that names the cause."""


class Link:
    """One connection's state."""

    def __init__(self) -> None:
        self.lost: str | None = None
        self.last_words = ""
        """The end of a program's stderr. It is for the operator alone: it may tell of any user's call."""
        self.doubted = asyncio.Event()
        """Set when the lists may have changed or the connection may be dead. Listing again settles both."""

    def lose(self, cause: str) -> None:
        """A transport sends no request after this."""
        self.lost = self.lost or cause
        self.doubted.set()


class Delivery:
    """What became of the messages of one request."""

    def __init__(self) -> None:
        self.sent = 0
        """Those that may have reached the server."""
        self.rejected = 0
        """Those of them that were answered as a server answers in a session that it does not know."""
        self.trouble: str | None = None


# The SDK sends each message in a copy of its sender's context.
_DELIVERY: ContextVar[Delivery] = ContextVar("delivery")


def delivery() -> Delivery:
    return _DELIVERY.get(None) or Delivery()


@contextmanager
def tracked() -> Iterator[Delivery]:
    token = _DELIVERY.set(fresh := Delivery())
    try:
        yield fresh
    finally:
        _DELIVERY.reset(token)
