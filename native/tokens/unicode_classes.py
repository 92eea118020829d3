"""Writes native/vocab/unicode_classes.xz again: one byte for every code point, with the flags of table.h.

The classes come from tiktoken's own regex engine, because Python's `unicodedata` may know another Unicode version.
Run this when a new tiktoken fails the sweep in tests/tokens, and put the hash that it prints into setup.py.
"""

import hashlib
import lzma
import sys
from pathlib import Path

import tiktoken

FLAGS = {
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]": 1,
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]": 2,
    r"\p{L}": 4,
    r"\p{N}": 8,
    r"\s": 16,
    r"[\r\n]": 32,
    r"[^\s\p{L}\p{N}]": 64,
}


def engine_classes() -> bytes:
    every = "".join(chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code <= 0xDFFF)
    ranks = {bytes([byte]): byte for byte in range(256)}
    classes = bytearray(sys.maxunicode + 1)
    for pattern, flag in FLAGS.items():
        # An encoding drops whatever its pattern does not match.
        sieve = tiktoken.Encoding("sieve", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
        for character in sieve.decode(sieve.encode_ordinary(every)):
            classes[ord(character)] |= flag
    return bytes(classes)


def main() -> None:
    classes = engine_classes()
    (Path(__file__).parents[1] / "vocab" / "unicode_classes.xz").write_bytes(lzma.compress(classes))
    print(hashlib.sha256(classes).hexdigest())


if __name__ == "__main__":
    main()
