"""Keeps secrets out of whatever text leaves the process or is stored."""

import json
import re
from collections.abc import Iterable

MASK = "[redacted]"
# Shorter values are placeholders such as "none" or "EMPTY"; masking them would garble ordinary words.
_SHORTEST_SECRET = 6
_SHAPES = r"hgw_[\w-]{20,}|(?<=[Bb]earer )[\w.~+/=-]{16,}|\bsk-[\w-]{16,}|(?<=://)[^/@\s:]+:[^/@\s]+(?=@)"


class Redactor:
    """Masks the configured secrets, and whatever has the shape of a key or of a password in a URL."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._pattern = re.compile(_SHAPES)
        self._known: re.Pattern[str] | None = None

    def learn(self, secrets: Iterable[str]) -> None:
        """Secrets are never unlearned: a turn that began before a reload may still use the old one."""
        for secret in secrets:
            if len(secret) >= _SHORTEST_SECRET:
                self._secrets |= {secret, json.dumps(secret)[1:-1]}
        longest_first = sorted(self._secrets, key=len, reverse=True)
        self._pattern = re.compile("|".join([*map(re.escape, longest_first), _SHAPES]))
        # A key such as "ollama" or a header such as "production" is also a word that a user's file may hold.
        unlike_words = [secret for secret in longest_first if len(secret) >= 16 or re.search(r"\d", secret)]
        self._known = re.compile("|".join(map(re.escape, unlike_words))) if unlike_words else None

    def secrets(self, text: str) -> str:
        """Only the configured ones: for a user's own data, in which whatever looks like a key must stay as it is."""
        return self._known.sub(MASK, text) if self._known else text

    def __call__(self, text: str) -> str:
        return self._pattern.sub(MASK, text)
