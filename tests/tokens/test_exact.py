"""Both scanners give tiktoken's count."""

import itertools
import random
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tokens import oracle, texts


@pytest.fixture(scope="session")
def check(name, scanners):
    def check(samples):
        for text in samples:
            assert [scanner.count(text) for scanner in scanners] == 2 * [oracle.count(name, text)], ascii(text[:2000])

    return check


@pytest.mark.parametrize("alphabet", texts.ALPHABETS)
def test_mixtures(check, alphabet):
    check(texts.mixtures(alphabet, 5000))


@pytest.mark.parametrize("alphabet", texts.ALPHABETS)
def test_texts_of_many_chunks(check, alphabet):
    check(["".join(texts.mixtures(alphabet, 2000)), *texts.mixtures(alphabet, 12, longest=20_000)])


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.text(st.characters(exclude_categories=())))
def test_any_string(check, text):
    check([text])


def test_every_short_sequence_at_the_edge_of_a_window(check):
    sequences = ["".join(signs) for signs in itertools.product("sA1 \n./'中", repeat=4)]
    check(f"{' word' * 11}{'.' * gap} a{sequence}" for gap in (3, 5) for sequence in sequences)
    check(f"{' word' * 11}{'.' * gap} a{sequence}t end" for gap in (3, 4, 5, 6) for sequence in sequences)


def test_neighbours_where_a_chunk_may_end(check):
    ends = ["a", "A", "don", "1", "12", "中", ".", " ", "\n", "\ud835"]
    starts = ["a", "B", "'t", "'", "345", "文", "\u0301", " ", "\n", "/", "\udfcf", "\ud835" + "\udfcf" + "23456"]
    check((" word" * 2000 + " " + end)[-8192:] + start + " word" * 100 for end in ends for start in starts)


def test_every_token(check, name):
    tokens = texts.token_texts(name)
    check("\n".join(tokens[start : start + 100]) for start in range(0, len(tokens), 100))


def test_joined_tokens(check, name):
    check(texts.joined_tokens(name, 10_000))


def test_long_pieces(check):
    check(texts.long_pieces(1500))


def test_runs_of_every_length(check):
    check(character * length + "z" for character in " -=*\na1中" for length in range(300))


def test_neighbours_among_three_byte_characters(check):
    """Such text is encoded in parts, split where no merge can join two characters."""
    rng = random.Random(2)
    starts = [*range(0x0800, 0xD700, 0x80), *range(0xE000, 0xFF80, 0x80)]
    check("".join(chr(start + rng.randrange(0x100)) for _ in range(300)) for start in starts)
    check("".join(chr(rng.randrange(0x4E00, 0xA000)) for _ in range(300)) for _ in range(300))


def test_source_code(check):
    check(path.read_text(encoding="utf-8") for path in sorted(Path(random.__file__).parent.glob("[a-d]*.py")))


@pytest.mark.parametrize("plane", range((sys.maxunicode + 1) >> 16))
def test_every_code_point(check, plane):
    """A class shows in a count only if a token spans the edge that it decides, so these neighbours form tokens."""
    context = "{0}'s {0}{0}The a{0}Bc 1{0}23 .{0}\n  {0}" if plane in (0, 1, 2, 3, 14) else "a{0}'s 1{0}23"
    blocks = (range(start, start + 256) for start in range(plane << 16, plane + 1 << 16, 256))
    check("".join(context.format(chr(code)) for code in block) for block in blocks)
