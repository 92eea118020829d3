import subprocess
import sys

import pytest

from hermes_gw import tokens
from tests.tokens import oracle

TEXT = "Don't count 中文 as English. <|endoftext|>"


def test_the_default_encoding_is_o200k():
    assert tokens.count(TEXT) == oracle.count("o200k_base", TEXT) != oracle.count("cl100k_base", TEXT)
    assert tokens.cut(TEXT, 1) == "Don't"


def test_each_encoding_by_name(name):
    counter = tokens.counter(name)
    assert tokens.count(TEXT, encoding=name) == counter.count(TEXT) == oracle.count(name, TEXT)
    assert tokens.cut(TEXT, 5, encoding=name) == counter.cut(TEXT, 5) == oracle.cut(name, TEXT, 5)


def test_an_unknown_encoding_names_the_known_ones():
    message = "unknown encoding 'gpt-4o'; the known ones are cl100k_base and o200k_base"
    with pytest.raises(ValueError, match=message):
        tokens.count("text", "gpt-4o")
    with pytest.raises(ValueError, match=message):
        tokens.cut("text", 1, "gpt-4o")


def test_importing_opens_no_table_and_counting_needs_no_tiktoken():
    script = """
import sys, psutil
from hermes_gw import tokens
def tables():
    return [area.path.rpartition("/")[2] for area in psutil.Process().memory_maps() if area.path.endswith(".table")]
print(tables(), tokens.count("one two"), tables(), "tiktoken" in sys.modules)
"""
    if sys.platform != "linux":
        pytest.skip("psutil lists a process's mapped files on Linux only")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "[] 2 ['o200k_base.table'] False\n"
