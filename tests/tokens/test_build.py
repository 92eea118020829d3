"""What the tables are made from."""

import lzma
import runpy
import shutil

import pytest
import setuptools
from setuptools.errors import FileError

from tests.tokens.oracle import ROOT


def test_the_character_classes_are_those_of_tiktoken():
    """A count can hide a wrong class, so the classes are also compared directly."""
    engine = runpy.run_path(str(ROOT / "native/tokens/unicode_classes.py"))["engine_classes"]()
    bundled = lzma.decompress((ROOT / "native/vocab/unicode_classes.xz").read_bytes())
    assert [code for code, (one, other) in enumerate(zip(engine, bundled, strict=True)) if one != other][:10] == []


@pytest.mark.parametrize("file", ["cl100k_base.tiktoken.xz", "unicode_classes.xz"])
def test_the_build_refuses_altered_data(file, tmp_path, monkeypatch):
    altered = shutil.copytree(ROOT / "native/vocab", tmp_path / "native/vocab") / file
    altered.write_bytes(lzma.compress(lzma.decompress(altered.read_bytes()) + b"\n", preset=0))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(setuptools, "setup", lambda **_: None)
    with pytest.raises(FileError, match=f"{file} unpacks to SHA-256"):
        runpy.run_path(str(ROOT / "setup.py"))["table_input"]("cl100k_base")
