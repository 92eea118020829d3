"""A cut is the text's first tokens, in whole characters, and never over its limit."""

import random

import pytest

from tests.tokens import oracle, texts


@pytest.mark.parametrize("alphabet", ["ascii", "latin-1", "basic plane", "astral"])
def test_a_cut_keeps_the_first_tokens(name, scanners, alphabet):
    rng = random.Random(3)
    for text in [*texts.mixtures(alphabet, 1000), *texts.mixtures(alphabet, 15, longest=15_000)]:
        limit = rng.randrange(oracle.count(name, text) + 2)
        assert [scanner.cut(text, limit) for scanner in scanners] == 2 * [oracle.cut(name, text, limit)]


def test_a_cut_inside_a_long_piece(name, scanners):
    rng = random.Random(4)
    for text in texts.long_pieces(300):
        limit = rng.randrange(oracle.count(name, text))
        assert scanners[0].cut(text, limit) == oracle.cut(name, text, limit)


def test_every_limit_near_the_end_of_a_chunk(name, scanners):
    text = " word" * 1700
    assert [scanners[0].cut(text, limit) for limit in range(1600, 1700)] == [" word" * n for n in range(1600, 1700)]


@pytest.mark.parametrize("alphabet", ["surrogates", "astral and surrogates"])
def test_a_cut_of_text_with_surrogates(name, scanners, alphabet):
    def repaired(text):
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    rng = random.Random(5)
    for text in texts.mixtures(alphabet, 1000):
        limit = rng.randrange(oracle.count(name, text) + 2)
        prefix = scanners[0].cut(text, limit)
        assert text.startswith(prefix)
        assert repaired(prefix) == oracle.cut(name, repaired(text), limit)


def test_limits(scanners):
    cut = scanners[0].cut
    assert [cut("one two", limit) for limit in (0, 1, 2, 10**30)] == ["", "one", "one two", "one two"]
    assert cut("", 0) == ""
    with pytest.raises(ValueError, match="limit must be 0 or more, not -1"):
        cut("one", -1)
    with pytest.raises(TypeError, match="float"):
        cut("one", 1.5)
