"""tiktoken's own definitions of the bundled encodings, fed from native/vocab in place of the network."""

import base64
import hashlib
import lzma
from functools import cache
from pathlib import Path
from unittest import mock

import tiktoken
from tiktoken_ext import openai_public

ROOT = Path(__file__).parents[2]


def vocabulary(name):
    return lzma.decompress((ROOT / "native" / "vocab" / f"{name}.tiktoken.xz").read_bytes())


@cache
def encoding(name):
    def load(_url, expected_hash):
        data = vocabulary(name)
        assert hashlib.sha256(data).hexdigest() == expected_hash
        return {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, data.splitlines())}

    with mock.patch.object(openai_public, "load_tiktoken_bpe", load):
        return tiktoken.Encoding(**openai_public.ENCODING_CONSTRUCTORS[name]())


def count(name, text):
    return len(encoding(name).encode_ordinary(text))


def cut(name, text, limit):
    """For text without surrogates."""
    while len(tokens := encoding(name).encode_ordinary(text)) > limit:
        text = encoding(name).decode(tokens[:limit], errors="ignore")
    return text
