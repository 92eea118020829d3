"""Where an answer goes when its sender does not wait for it on the same connection."""

from msgspec import Struct


class ReplyAddress(Struct, frozen=True, omit_defaults=True, gc=False):
    """It travels with each message and is stored with it; it is never looked up from the session."""

    channel: str
    chat: str
    """Answers to one chat of one channel are delivered in order."""
    thread: str | None = None
    reply_to: str | None = None


class DeliveryError(Exception):
    """The answer did not arrive. It stays in the outbox."""
