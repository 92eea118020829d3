"""`${NAME}` from secrets.env and from systemd's credentials."""

import pytest

from hermes_gw.config.reader import read_tree
from hermes_gw.core.errors import ConfigError


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "config.yaml").write_text("key: ${KEY}")
    return path


@pytest.mark.parametrize(
    "text",
    ["KEY=a=b#c", "\ufeff# note\r\n\r\nKEY = a=b#c \r\n", 'export KEY="a=b#c"\n', "OTHER=\n  KEY='a=b#c'\n"],
)
def test_the_file_as_people_write_it(config, text):
    config.with_name("secrets.env").write_text(text)
    assert read_tree(config, {}) == {"key": "a=b#c"}


def test_the_order_of_the_sources_and_that_all_are_private(config, tmp_path):
    (folder := tmp_path / "credentials").mkdir()
    environment = {"CREDENTIALS_DIRECTORY": str(folder)}
    for path, text in ((tmp_path / "secrets.env", "KEY=1"), (folder / "secrets.env", "KEY=2"), (folder / "KEY", "3\n")):
        path.write_text(text)
        assert read_tree(config, environment) == {"key": text.strip()[-1]}
    assert read_tree(config, environment | {"KEY": "4"}, private := []) == {"key": "4"}
    assert private == [tmp_path / "secrets.env", folder]


@pytest.mark.parametrize(
    ("text", "cause"), [("A=1\nsk-secret", "line 2: write NAME=value"), ("A=sk-secret", "KEY.*secrets.env.*starts")]
)
def test_an_error_names_the_place_and_no_secret(config, text, cause):
    config.with_name("secrets.env").write_text(text)
    with pytest.raises(ConfigError, match=cause) as raised:
        read_tree(config, {})
    assert "sk-secret" not in raised.value.message


@pytest.mark.parametrize("line", ["KEY=sk-1 # prod", 'KEY="sk-1"\t# prod', "KEY= # later"])
def test_a_comment_after_a_value_does_not_become_part_of_it(config, line):
    config.with_name("secrets.env").write_text(line)
    with pytest.raises(ConfigError, match="line 1: give a comment"):
        read_tree(config, {})
    config.with_name("secrets.env").write_text("KEY='a #b'")
    assert read_tree(config, {}) == {"key": "a #b"}
