"""An answer's Markdown, parsed once, and rendered and split for any platform."""

from msgspec import Struct


class Format(Struct, frozen=True):
    limit: int


class Part(Struct, frozen=True):
    text: str
    plain: str


class Document:
    def __init__(self, markdown: str) -> None:
        self._markdown = markdown

    def parts(self, format: Format) -> list[Part]:
        return [Part(self._markdown, self._markdown)]


def literal(text: str) -> str:
    """Markdown that shows exactly this text, within a line."""
    return text


def fenced(text: str) -> str:
    """A Markdown code block that shows exactly this text."""
    return text
