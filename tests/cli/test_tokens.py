import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from hermes_gw.cli.tokens import tokens
from tests.tokens import oracle

TEXT = "Don't count 中文 as English.\r\n\r\n\r\n\r\n\r\n\r\n  Nor\rthis.\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("two.txt").write_text("one two")
    Path("three.txt").write_text("one two three")


def run(*arguments, stdin=b""):
    result = CliRunner().invoke(tokens, arguments, input=stdin, catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


def test_one_input_gives_the_number_alone():
    assert run("two.txt") == run(stdin=b"one two") == run("-", stdin=b"one two") == (0, "2\n", "")
    assert run() == (0, "0\n", "")


def test_several_inputs_give_a_line_each_and_a_total():
    assert run("two.txt", "-", "three.txt", stdin=b"one") == (0, "2\ttwo.txt\n1\t-\n3\tthree.txt\n6\ttotal\n", "")


def test_json():
    status, output, _ = run("--json", "two.txt", "three.txt", "--data-dir", "unused")
    items = [{"file": "two.txt", "tokens": 2}, {"file": "three.txt", "tokens": 3}]
    assert (status, json.loads(output)) == (0, {"encoding": "o200k_base", "items": items, "total": 5})
    assert not Path("unused").exists()


@pytest.mark.parametrize("name", ["cl100k_base", "o200k_base"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig"])
def test_line_ends_count_and_a_byte_order_mark_does_not(name, codec):
    assert run("--encoding", name, stdin=TEXT.encode(codec)) == (0, f"{oracle.count(name, TEXT)}\n", "")


def test_a_vocabulary_file():
    Path("own.tiktoken").write_bytes(b"\n".join(oracle.vocabulary("cl100k_base").splitlines()[:256]))
    assert run("--encoding", "own.tiktoken", "two.txt") == (0, "7\n", "")


def test_an_unknown_encoding_is_a_wrong_call():
    status, output, message = run("--encoding", "gpt-4o", "two.txt")
    assert (status, output) == (2, "")
    assert all(word in message for word in ("gpt-4o", "cl100k_base", "o200k_base"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone.txt", "No such file or directory"),
        (".", "Is a directory"),
        ("latin.txt", "line 2 is not UTF-8 text (byte 0xE9); save the file as UTF-8"),
        ("wide.txt", "line 1 is not UTF-8 text (byte 0xFF); save the file as UTF-8"),
    ],
)
def test_a_bad_file_is_named_and_the_others_are_counted_without_a_total(name, cause):
    Path("latin.txt").write_text("tea\ncafé\n", encoding="latin-1")
    Path("wide.txt").write_text("tea", encoding="utf-16")
    assert run(name, "two.txt") == (1, "2\ttwo.txt\n", f"hermes-gw: {name}: {cause}\n")
    status, output, _ = run("--json", name, "two.txt")
    assert (status, json.loads(output)["total"]) == (1, None)
