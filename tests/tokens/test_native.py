"""The extension as a Python object: threads, references, table files, and input of a megabyte."""

import platform
import random
import string
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hermes_gw.tokens import _native
from tests.tokens import oracle, texts


def test_the_scanner_fits_the_processor(scanners):
    avx2 = platform.system() == "Linux" and {"avx2", "bmi2"} <= set(Path("/proc/cpuinfo").read_text().split())
    if platform.system() != "Linux" and platform.machine() == "x86_64":
        pytest.skip("only Linux lists the processor's features in a file")
    assert [scanner.scanner for scanner in scanners] == ["avx2" if avx2 else "portable", "portable"]


def test_threads_share_an_encoding(name, table):
    samples = [*texts.mixtures("astral", 24, longest=30_000), *texts.mixtures("ascii", 100)]
    expected = [(oracle.count(name, text), oracle.cut(name, text, 5000)) for text in samples]
    encoding = _native.Encoding(table)
    with ThreadPoolExecutor(16) as pool:
        assert (
            list(pool.map(lambda text: (encoding.count(text), encoding.cut(text, 5000)), 5 * samples)) == 5 * expected
        )


@pytest.mark.parametrize(
    "call", [lambda e, text: e.count(text), lambda e, text: e.cut(text, 10**9)], ids=["count", "cut"]
)
def test_other_threads_run_during_a_long_text(scanners, call):
    text, go, ran = "word " * 200_000, threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # now this thread keeps the GIL until it lets go by itself
    try:
        other.start()
        go.set()
        for _ in range(2000):
            if not ran:
                call(scanners[0], text)
        assert ran == [True]
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_call_leaves_its_arguments_as_they_were(scanners):
    text, limit = "".join(["naïve 中文 "] * 50), int("1000")
    before = sys.getrefcount(text), sys.getrefcount(limit), sys.getsizeof(text)
    for _ in range(100):
        scanners[0].count(text)
        scanners[0].cut(text, limit)
        scanners[0].cut(text, 3)
    # A string grows if it is asked for its UTF-8, and keeps that copy for life.
    assert (sys.getrefcount(text), sys.getrefcount(limit), sys.getsizeof(text)) == before


def test_only_strings_are_counted(scanners):
    class Text(str):
        pass

    assert scanners[0].count(Text("one two")) == 2
    with pytest.raises(TypeError, match="text must be str, not bytes"):
        scanners[0].count(b"one two")


def test_counts_stay_right_when_the_caches_overflow(name, table):
    rng = random.Random(6)
    lengths = [rng.choice([4, 4, 4, 4, 6, 6, 14, 15, 30, 70]) for _ in range(150_000)]
    text = " ".join("".join(rng.choices(string.ascii_lowercase, k=length)) for length in lengths)
    encoding = _native.Encoding(table)
    assert [encoding.count(text), encoding.count(text)] == 2 * [oracle.count(name, text)]


@pytest.mark.parametrize("alphabet", ["a", "-", "7", "中", "😀", string.digits, string.ascii_lowercase])
def test_one_huge_piece(name, scanners, alphabet):
    text = "".join(random.Random(7).choices(alphabet, k=300_000 // len(alphabet[0].encode())))
    assert [scanner.count(text) for scanner in scanners] == 2 * [oracle.count(name, text)]


def test_more_spaces_than_tiktoken_can_take(scanners):
    assert [scanner.count(" " * 1_000_000) for scanner in scanners] == [7813, 7813]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: b"x" + data[1:]])
def test_a_damaged_table_is_refused(table, tmp_path, damage):
    (tmp_path / "bad.table").write_bytes(damage(table.read_bytes()))
    with pytest.raises(OSError, match=r"bad\.table is not a token table of this build"):
        _native.Encoding(tmp_path / "bad.table")


def test_a_missing_table_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.table"):
        _native.Encoding(tmp_path / "gone.table")
