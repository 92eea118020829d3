"""The visible conversation at every version.

Each message is held once and points at the one before it, so a version is a position in that tree: going back copies
nothing, and reading the newest messages does not depend on how many precede them.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from hermes_gw.core.files import StoredFile
from hermes_gw.core.messages import Message
from hermes_gw.sessions.events import Summary


class FileSet(Struct, frozen=True):
    """A workspace as the changes that led to it, so that each version costs only what changed."""

    version: int = 0
    changes: Mapping[str, StoredFile | None] = {}
    before: "FileSet | None" = None

    def resolved(self) -> dict[str, StoredFile]:
        files: dict[str, StoredFile | None] = {}
        step: FileSet | None = self
        while step is not None:
            for path, file in step.changes.items():
                files.setdefault(path, file)
            step = step.before
        return {path: file for path, file in files.items() if file is not None}


class View(Struct, frozen=True, gc=False):
    """All that a rollback changes. Positions count the visible messages."""

    last: int = -1
    length: int = 0
    tokens: int = 0
    """Of all its messages, compressed or not."""
    summary: Summary | None = None
    summarised: int = 0
    """Messages before this position are in the prompt only through the summary."""
    shortened: int = 0
    """Tool results before this position are in the prompt in short form."""
    unreasoned: int = 0
    """Reasoning before this position was rejected by a provider, and is sent no more."""
    files: FileSet = FileSet()


class Transcript:
    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._previous: list[int] = []

    def extended(self, view: View, messages: Iterable[Message]) -> View:
        last, length, tokens = view.last, view.length, view.tokens
        for message in messages:
            self._previous.append(last)
            last, length, tokens = len(self._messages), length + 1, tokens + message.tokens
            self._messages.append(message)
        return replace(view, last=last, length=length, tokens=tokens)

    def messages(self, view: View, start: int = 0) -> list[Message]:
        """The view's messages from a position on."""
        if view.last == view.length - 1:  # No rollback lies behind it.
            return self._messages[start : view.length]
        found, index = [], view.last
        for _ in range(view.length - start):
            found.append(self._messages[index])
            index = self._previous[index]
        found.reverse()
        return found
