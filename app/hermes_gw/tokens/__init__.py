"""Token counts, equal to those of tiktoken's `encode_ordinary`."""

from functools import cache
from typing import Protocol

ENCODINGS = ("cl100k_base", "o200k_base")


class Counter(Protocol):
    """Counts and cuts text with one vocabulary."""

    def count(self, text: str, /) -> int: ...

    def cut(self, text: str, limit: int, /) -> str: ...


@cache
def counter(vocabulary: str) -> Counter:
    """The counter for a bundled encoding's name, or for the path of a vocabulary file in tiktoken's format."""
    from hermes_gw.tokens.vocabulary_file import FileCounter

    return FileCounter(vocabulary)


def _bundled(encoding: str) -> Counter:
    if encoding not in ENCODINGS:
        raise ValueError(f"unknown encoding {encoding!r}; the known ones are {' and '.join(ENCODINGS)}")
    return counter(encoding)


def count(text: str, encoding: str = "o200k_base") -> int:
    return _bundled(encoding).count(text)


def cut(text: str, limit: int, encoding: str = "o200k_base") -> str:
    return _bundled(encoding).cut(text, limit)
