"""The record of each model call's exact prompt.

It holds the bytes that were sent, so it stays true whatever later changes in the configuration or in how prompts are
built. A prompt is a list of segments. One that repeats the start of the session's previous prompt is not stored again;
a short one stands in the event's body; a long one is a piece, stored once under its digest.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from hermes_gw.core.errors import StorageError
from hermes_gw.core.journal import Journal, Piece, Record, digest_of
from hermes_gw.sessions import events as e
from hermes_gw.sessions.session import Session

CALLS_SCOPE = "calls/"
"""Followed by the user: the pieces of all calls whose client keeps the history."""
_SHARED_SCOPE = "shared"
_INLINE, _OWN, _SHARED = b"=", b"#", b"@"
_LONGEST_INLINE = 256


def own_scope(created: e.Created, stream: str) -> str:
    """Where a user's own pieces lie. Those of a session, and of a call beside one, go when it is erased."""
    return stream if created.kind == "kept" or created.parent else CALLS_SCOPE + created.user


def record_prompt(
    session: Session, segments: Sequence[bytes], operators: Sequence[int], previous: Sequence[bytes]
) -> tuple[e.Prompt, tuple[Piece, ...]]:
    """`operators` are the places of segments that hold the configuration's words alone, and so are shared by all.

    `previous` are the references of the last answer's prompt if this is an answer's too, else none.
    """
    # A client that keeps the history sends all of it each time, so there even short messages are pieces.
    longest = _LONGEST_INLINE if session.created.kind == "kept" else 16
    references = [
        _INLINE + data if len(data) <= longest else (_SHARED if place in operators else _OWN) + digest_of(data)
        for place, data in enumerate(segments)
    ]
    # As a rule all of the previous prompt is there again, but for its tools and parameters.
    keep = len(previous) - 2 if len(previous) > 2 and references[: len(previous) - 2] == previous[:-2] else 0
    while keep < min(len(previous), len(references)) and previous[keep] == references[keep]:
        keep += 1
    own = own_scope(session.created, session.stream)
    pieces = [
        Piece(_SHARED_SCOPE if reference[:1] == _SHARED else own, reference[1:], data)
        for reference, data in zip(references[keep:], segments[keep:], strict=True)
        if reference[:1] != _INLINE
    ]
    return e.Prompt(keep, references[keep:]), tuple(pieces)


class PromptReader:
    """Gives back the prompts of one session's calls. Show it every record in order."""

    def __init__(self, journal: Journal, created: e.Created, stream: str) -> None:
        self._journal = journal
        self._own = own_scope(created, stream)
        self._last: list[bytes] = []

    def follow(self, record: Record[Any]) -> list[bytes] | None:
        """The references of the record's prompt, if it has one. They hold until the next call."""
        if not isinstance(record.event, e.ModelCalled) or record.body is None:
            return None
        prompt = e.body_of(record, e.Call).prompt
        if prompt is None or record.event.purpose != "answer":
            return prompt.add if prompt else None
        self._last[prompt.keep :] = prompt.add
        return self._last

    def text(self, references: list[bytes]) -> bytes:
        return b"".join(self._segments(references))

    def _segments(self, references: list[bytes]) -> Iterator[bytes]:
        for reference in references:
            mark, rest = reference[:1], reference[1:]
            data = (
                rest if mark == _INLINE else self._journal.piece(_SHARED_SCOPE if mark == _SHARED else self._own, rest)
            )
            if data is None:
                raise StorageError("A piece of this prompt is missing. Run `hermes-gw verify`.")
            yield data
