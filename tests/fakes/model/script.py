"""The replies that a test can script."""

from dataclasses import dataclass, field
from typing import Any

COUNTED = object()


@dataclass
class Say:
    text: Any = ""
    """A string, or the list of its chunks."""
    reasoning: Any = None
    """A string, or the list of its chunks."""
    signature: str | None = None
    """Signs the reasoning (Anthropic) or the first call (Gemini, OpenAI). It must come back unchanged."""
    calls: Any = ()
    """Each is (name, arguments) or (name, arguments, id). Arguments are a dict, or a string that is sent as it is."""
    finish: str | None = None
    """In the gateway's words: stop, length, tool_calls or content_filter."""
    usage: Any = COUNTED
    wait: Any = None
    """Seconds or an asyncio.Event, before the first byte."""
    pause: Any = None
    """Seconds or an asyncio.Event, after each chunk of output."""
    cut: bool = False
    """Close after the output, with no finish reason."""
    error: Any = None
    """A message, or the whole error object, sent in the stream after the output."""


@dataclass
class Fail:
    status: int
    message: Any = "it failed"
    """A string is wrapped in the dialect's error shape; a dict is the whole body."""
    headers: dict = field(default_factory=dict)
    wait: Any = None


@dataclass
class Raw:
    chunks: Any
    content_type: str | None = None
    """By default, that of the dialect's streams."""
    status: int = 200
    pause: Any = None
