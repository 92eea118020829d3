"""How a platform fails, named by what the gateway should do. A message names the cause, and holds no token or URL."""


class ChannelError(Exception):
    pass


class TryLater(ChannelError):
    """Nothing took effect: the platform cannot be reached, or it failed."""


class Throttled(TryLater):
    """The platform is well, and asks for a pause. That counts as no failure and no attempt."""

    def __init__(self, message: str, seconds: float | None = None) -> None:
        super().__init__(message)
        self.seconds = seconds


class Uncertain(TryLater):
    """The request went out and no answer came, so it may have taken effect."""


class BadCredentials(TryLater):
    """They are refused even after a refresh. Replies wait, and the gateway tries again seldom."""


class Halt(ChannelError):
    """Connecting again would do harm, such as evicting another client. The channel rests until a reload."""


class Undeliverable(ChannelError):
    """This message or file will never be taken, or can never be fetched."""


class BadMarkup(Undeliverable):
    """The same text may be taken without its markup."""


class Spent(Undeliverable):
    """The one reply that a message allows has been given, or its time is over. A later message's may be used."""


class Forged(ChannelError):
    """A webhook's request is not the platform's: its signature, token or time is wrong."""


class Malformed(ChannelError):
    """A webhook's request is authentic, but not in the platform's format."""
