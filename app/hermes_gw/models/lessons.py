"""How one model differs from its format: from its settings, from its name, and from what its server answers.

What is learnt is lost at a restart, and learnt again at the cost of one call.
"""

import re

from cachetools import TTLCache

from hermes_gw import tokens
from hermes_gw.core.messages import File, Foreign, Image, Text, ToolResult, Usage
from hermes_gw.models.errors import Lesson, ModelError
from hermes_gw.models.request import Request
from hermes_gw.models.settings import ModelSettings

_SHORT_IDS = re.compile(r"mi[sx]tral|(code|dev|magi|mini|pix)s?tral", re.IGNORECASE)
_STARTS_IN_REASONING = re.compile(r"deepseek-r1|qwq|qwen.*thinking", re.IGNORECASE)
_MAX_UNREADABLE = 10_000
_UNREADABLE_SECONDS = 3600  # An address that could not be fetched may work later.
_SMALLEST_SERVED_WINDOW = 2048
_SHORTENED_BELOW = 0.6


class Lessons:
    def __init__(self, settings: ModelSettings) -> None:
        quirks, name = settings.quirks, settings.served_as
        self.window: int | None = None
        self.unreadable: TTLCache[int, None] = TTLCache(_MAX_UNREADABLE, _UNREADABLE_SECONDS)
        self.starts_in_reasoning = _guess(quirks.starts_in_reasoning, _STARTS_IN_REASONING, name)
        self._start_is_set = quirks.starts_in_reasoning is not None
        given: dict[Lesson, bool] = {
            "pad_reasoning": quirks.replay_reasoning == "always",
            "no_system_role": quirks.system_role == "user",
            "short_ids": _guess(quirks.short_tool_ids, _SHORT_IDS, name),
        }
        self._known = {lesson for lesson, holds in given.items() if holds}
        # The operator's word holds against the server's.
        self._ruled_out = {"blind": settings.vision, "short_ids": quirks.short_tool_ids is False}

    def __contains__(self, lesson: Lesson) -> bool:
        return lesson in self._known

    def learn(self, error: ModelError) -> bool:
        """True if the request that failed may now succeed."""
        if error.window:
            self.window = error.window
        if error.lesson is None:
            # One broken picture says nothing of the model, but must not fail its conversation for good.
            self.unreadable.update(dict.fromkeys(error.media))
            return bool(error.media)
        if self._ruled_out.get(error.lesson):
            return False
        self._known.add(error.lesson)
        return True

    def saw_start(self, in_reasoning: bool | None) -> None:
        if in_reasoning is not None and not self._start_is_set:
            self.starts_in_reasoning = in_reasoning


def _guess(setting: bool | None, names: re.Pattern[str], name: str) -> bool:
    return bool(names.search(name)) if setting is None else setting


def media_in(request: Request) -> frozenset[int]:
    parts = (part for message in request.messages for part in message.parts)
    return frozenset(hash(part) for part in parts if isinstance(part, Image | File | Foreign))


def shortened(sent: Request, usage: Usage | None) -> ModelError | None:
    """The overflow of a server that dropped part of the prompt without a word, as its count gives away."""
    if usage is None or sent.tokens <= _SMALLEST_SERVED_WINDOW or not 0 < usage.prompt < _SHORTENED_BELOW * sent.tokens:
        return None
    # The estimate includes what a template may leave out, such as old reasoning. This is what none does. For some
    # scripts other vocabularies need far fewer tokens than ours, hence the bound by characters.
    parts = (part for message in sent.messages for part in message.parts)
    texts = (sent.instructions, *(part.text for part in parts if isinstance(part, Text | ToolResult)))
    least = sum(min(tokens.count(text), len(text) // 2) for text in texts)
    if least <= _SMALLEST_SERVED_WINDOW or usage.prompt >= _SHORTENED_BELOW * least:
        return None
    # Servers cut to their window or somewhat below it, and windows are powers of two.
    window = max(_SMALLEST_SERVED_WINDOW, 1 << (usage.prompt - 1).bit_length())
    return ModelError("overflow", f"it read only {usage.prompt} of about {sent.tokens} tokens", window=window)
