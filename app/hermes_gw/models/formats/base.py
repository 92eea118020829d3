"""What a wire format must do. A format turns values into values: it opens no socket and reads no clock."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec import Struct
from yarl import URL

from hermes_gw.models.builder import ReplyBuilder
from hermes_gw.models.framing import Framing
from hermes_gw.models.request import Embeddings, Request, Wire


class Rendering(Struct, frozen=True):
    """What is known of the model at the time of a call."""

    window: int
    room: int
    """Tokens left in the window for the answer. A limit in the request's parameters has been clamped to it."""
    pad_reasoning: bool = False
    """The server wants reasoning on every message with a tool call, if need be an empty one."""
    reasoning_dropped: bool = False
    """The server rejected old reasoning, so the messages hold none."""


class Facts(Struct, frozen=True):
    """What a server says of its model. None where it does not say."""

    window: int | None = None
    vision: bool | None = None
    slots: int | None = None
    names: tuple[str, ...] = ()
    """Every model that it serves."""


class Question(Struct, frozen=True):
    """A request that is answered by one JSON document: a GET, or with a body a POST."""

    url: URL
    body: Any = None


class Format(Protocol):
    """One configured model's wire format. Made by calling its row of `FORMATS` with the settings and the URL."""

    headers: dict[str, str]
    """For every request: content type, credentials, version. The operator's own headers are added to them."""
    chat_url: URL
    framing: Callable[[], Framing]
    """How a streamed reply is cut into documents. A reply of type `application/json` is one document."""

    def render(self, request: Request, rendering: Rendering) -> Wire:
        """The request's messages have been through `repair`. Send no parameter that it lacks, unless the API needs it.

        The same history must give the same bytes, or the provider's cache is lost. It streams unless `quirks.stream`
        is off. What this API cannot express raises ModelError("rejected").
        """

    def parser(self, reply: ReplyBuilder) -> Callable[[bytes], bool]:
        """A function that takes each document of one reply, streamed or whole, and says whether it held any output.

        Pings and role-only chunks are no output: they must not keep a stalled call alive. An error object raises
        `classify(None, document)`; a document of the wrong shape raises msgspec.DecodeError.
        """

    def probe(self) -> Question | None:
        """How to ask the server about the model."""

    def facts(self, answer: bytes) -> Facts: ...

    def embed(self, texts: Sequence[str], dimensions: int | None) -> Question:
        """Raises ModelError("refused") if the provider has no embeddings."""

    def embeddings(self, answer: bytes) -> Embeddings:
        """The vectors in the order of the texts."""
