"""Counts with tiktoken."""

import base64
import lzma
from pathlib import Path

import tiktoken

_CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_O200K = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class FileCounter:
    def __init__(self, vocabulary: str) -> None:
        bundled = Path(__file__).parents[3] / "native" / "vocab" / f"{vocabulary}.tiktoken.xz"
        try:
            data = lzma.decompress(bundled.read_bytes()) if bundled.is_file() else Path(vocabulary).read_bytes()
        except OSError as error:
            raise ValueError(f"cannot read the vocabulary {vocabulary}: {error.strerror}") from error
        ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, data.splitlines())}
        pattern = _O200K if b" don't" in ranks else _CL100K
        self._encoding = tiktoken.Encoding(vocabulary, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})

    def count(self, text: str, /) -> int:
        return len(self._encoding.encode_ordinary(text))

    def cut(self, text: str, limit: int, /) -> str:
        while len(tokens := self._encoding.encode_ordinary(text)) > limit:
            text = text[: min(len(text) - 1, len(self._encoding.decode(tokens[:limit], errors="ignore")))]
        return text
