"""Finds a message's intent, at the cheapest level that is sure of it."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from msgspec import Struct

from hermes_gw.core.journal import Journal, StreamKind
from hermes_gw.core.messages import Message
from hermes_gw.engine.intent.settings import Effects, IntentSettings
from hermes_gw.models.request import Request

STREAMS: tuple[StreamKind, ...] = ()


class Guess(Struct, frozen=True):
    intent: str
    confidence: float
    source: Literal["rule", "classifier", "model"]
    accepted: bool
    effects: Effects
    parameters: dict[str, Any] = {}
    tools: tuple[str, ...] = ()


class Intents:
    def __init__(self, journal: Journal) -> None:
        self.has_plans = False

    async def load(self) -> None:
        pass

    def configure(self, settings: IntentSettings) -> None:
        pass

    def guess(self, text: str, last: str | None) -> Guess:
        return Guess("unknown", 0, "classifier", False, Effects())

    async def ask_model(
        self, text: str, guess: Guess, tools: tuple[str, ...], ask: Callable[[Request], Awaitable[Message]]
    ) -> Guess:
        return guess
