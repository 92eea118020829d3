"""A memory store that writes nothing to disk: all is forgotten at a restart."""

import time
import uuid
from collections import defaultdict

from hermes_gw.plugin import Note, NoteKind, NotFound, Plugin, Scope


class Fleeting:
    def __init__(self) -> None:
        self.notes: defaultdict[str, list[Note]] = defaultdict(list)  # By owner, the newest first.

    async def write(self, scope: Scope, text: str, kind: NoteKind, replaces: str | None) -> Note:
        notes, session = self.notes[scope.owner], scope.origin.session
        if same := next((note for note in notes if note.text.casefold() == text.casefold()), None):
            return same
        kept = [n for n in notes if n.id != replaces and not (n.kind == kind == "summary" and n.session == session)]
        notes[:] = Note(uuid.uuid4().hex[:8], text, kind, time.time_ns() // 1_000_000, session), *kept[:999]
        return notes[0]

    async def search(self, scope: Scope, query: str, limit: int) -> list[Note]:
        words = set(query.casefold().split())
        return [n for n in self.notes[scope.owner] if not words or words & set(n.text.casefold().split())][:limit]

    async def profile(self, scope: Scope, limit: int) -> list[Note]:
        return [note for note in self.notes[scope.owner] if note.kind == "profile"][:limit]

    async def summaries(self, scope: Scope, limit: int) -> list[Note]:
        return [note for note in self.notes[scope.owner] if note.kind == "summary"][:limit]

    async def forget(self, scope: Scope, id: str | None) -> None:
        notes = self.notes[scope.owner]
        if id is not None and all(note.id != id for note in notes):
            raise NotFound("There is no such memory.")
        notes[:] = [note for note in notes if id not in (None, note.id)]

    async def check(self) -> None:
        """There is nothing that could be down."""


def register(plugin: Plugin) -> None:
    plugin.memory_store(Fleeting())
