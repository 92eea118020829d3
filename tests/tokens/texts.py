"""Seeded texts that crowd together what the patterns and the merges must tell apart."""

import random
import string
from functools import cache

from tests.tokens import oracle

ASCII = [
    *["a", "the", "The", "HTTP", "camelCase", "X", "s", "ll", "1", "23", "4567", "\x00", "\x1c", "\x7f", "@[`{"],
    *["'", "'s", "'S", "'t", "'re", "'rE", "'ve", "'m", "'ll", "'Ll", "'d", "'l", "don't", "I'm"],
    *[" ", " ", " ", "  ", "    ", "\t", "\n", "\n", "\r", "\r\n", "\n\n", " \n", "\x0b", "\x0c"],
    *[".", ",", "/", "//", "*/", ";\n", "(", "):", "-", "==", '"', "<|endoftext|>"],
]
LATIN_1 = ["é", "É", "ß", "ª", "²", "½", "\xa0", "\x85", "\xad", "«", "ÿ"]
BASIC_PLANE = [
    *["ſ", "'ſ", "\u212a", "ǅ", "ʰ", "\u0301", "\u20dd", "я", "Я", "при", "٣", "Ⅷ", "’", "’s", "—", "\ufffd", "\ufeff"],
    *[
        "\u2003",
        "\u2028",
        "\u3000",
        "\u200b",
        "中",
        "文",
        "我们",
        "龘",
        "，",
        "。",
        "の",
        "カ",
        "한국",
        "ที่",
        "हिं",
        "Ａ",
        "１",
    ],
]
ASTRAL = ["😀", "👩‍💻", "𝐀", "𝐚", "𝟏", "𠀀", "\U000e0100", "\U0010ffff"]
SURROGATES = ["\ud83d", "\ude00", "\ud83d" + "\ude00", "\ud835" + "\udc1a", "\ud835" + "\udfcf", "\udfff"]

# CPython stores a string in 1, 2 or 4 bytes a character, and a window needs a stretch of ASCII.
ALPHABETS = {
    "ascii": ASCII,
    "latin-1": ASCII + LATIN_1,
    "basic plane": ASCII + LATIN_1 + BASIC_PLANE,
    "astral": ASCII + BASIC_PLANE + ASTRAL,
    "mostly ascii": 8 * ASCII + LATIN_1 + BASIC_PLANE + ASTRAL,
    "surrogates": ASCII + BASIC_PLANE + 3 * SURROGATES,
    "astral and surrogates": ASCII + ASTRAL + 3 * SURROGATES,
}


def mixtures(alphabet, number, longest=90):
    """Each text draws on a few of the fragments or on many, so that rare neighbours meet."""
    rng = random.Random(alphabet)
    for _ in range(number):
        fragments = rng.sample(ALPHABETS[alphabet], rng.choice([2, 3, 5, 8, 40]))
        yield "".join(rng.choices(fragments, k=rng.randrange(longest)))


@cache
def token_texts(name):
    return [token.decode(errors="ignore") for token in oracle.encoding(name).token_byte_values()]


def joined_tokens(name, number):
    """Tokens that sort near each other share a script, so joined they make pieces with many rival merges."""
    rng, tokens = random.Random(name), token_texts(name)
    for _ in range(number):
        start = rng.randrange(len(tokens))
        near = tokens[start : start + rng.choice([5, 300, 8000])]
        yield "".join(token.strip() or token for token in rng.choices(near, k=rng.randrange(2, 30)))


def long_pieces(number):
    """Runs and near-runs, where the longest token is most often the wrong one."""
    rng = random.Random(1)
    alphabets = [
        *" -=*#/._\t\nax",
        "ab",
        " \t",
        " \n",
        "-=",
        "-*/",
        "acgt",
        "中国人",
        "éa",
        "😀",
        string.ascii_lowercase,
    ]
    for _ in range(number):
        letters = rng.choice(alphabets)
        yield "".join(rng.choice(letters) * rng.choice([1, 1, 2, 7, 33, 130]) for _ in range(rng.randrange(1, 40)))
