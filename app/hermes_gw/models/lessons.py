"""What a model's errors teach about the requests that it takes. It is not stored: learning again costs one call."""

from msgspec import Struct

from hermes_gw.models.errors import ModelError


class Lessons(Struct):
    """Keep one per model and conversation. A user can provoke errors, so they should teach nobody else."""

    window: int | None = None
    blind: bool = False
    pad_reasoning: bool = False
    pad_signatures: bool = False
    drop_reasoning: bool = False
    no_system_role: bool = False
    no_tool_role: bool = False
    no_tools: bool = False
    short_ids: bool = False
    unreadable: frozenset[int] = frozenset()
    """The hashes of refused attachments. A broken picture says nothing of the model, but must not fail every turn."""

    def learn(self, error: ModelError) -> bool:
        """True if the next request will differ, and so may succeed. That happens once for each lesson."""
        self.window = error.window or self.window
        new = not error.media <= self.unreadable
        self.unreadable |= error.media
        if error.lesson is not None and not getattr(self, error.lesson):
            setattr(self, error.lesson, True)
            return True
        return new
