import subprocess
import sys

import pytest

from hermes_gw.channels.markup import Document, Format, utf8_bytes, utf16_units
from tests.channels.markup.dialects import DIALECTS, page

SAMPLE = """# Plan

It is **bold**, see [docs](https://example.com/a_b).

| Name | 城市 | N |
|---|---|---|
| Ann | 北京市 | 1 |
| Bo | Rome | 22 |
"""
GRID = "Name  城市    N\n----  ------  --\nAnn   北京市  1\nBo    Rome    22"


def texts(source, name="markdown", limit=4000, measure=utf16_units):
    return [part.text for part in Document(source).parts(Format(DIALECTS[name], limit, measure))]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("markdown", SAMPLE.strip().replace("|---|---|---|", "| --- | --- | --- |")),
        ("light", f"*Plan*\n\nIt is *bold*, see docs (https://example.com/a_b).\n\n```\n{GRID}\n```"),
        (
            "inline-html",
            f'<b>Plan</b>\n\nIt is <b>bold</b>, see <a href="https://example.com/a_b">docs</a>.\n\n<pre>{GRID}</pre>',
        ),
        (
            "plain",
            "Plan\n\nIt is bold, see docs (https://example.com/a_b).\n\n"
            "• Name: Ann\n  城市: 北京市\n  N: 1\n• Name: Bo\n  城市: Rome\n  N: 22",
        ),
    ],
)
def test_heading_bold_link_and_table(name, expected):
    assert texts(SAMPLE, name) == [expected]


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        ("42.", "plain", "42."),
        ("#", "plain", "#"),
        ("1. a\n1. b\n\n- c\n  - d", "plain", "1. a\n2. b\n\n• c\n  • d"),
        ("1999. a\n2024. b", "html", '<ol start="1999"><li>a</li></ol><ol start="2024"><li>b</li></ol>'),
        ("1. a\n   ```\n   x\n    y\n   ```\n2. b", "light", "1. a\n\n```\nx\n y\n```\n\n2. b"),
        ("**注意：**内容", "html", "<p><strong>注意：</strong>内容</p>"),
        ("> a\n>> b", "inline-html", "<blockquote>a\n\nb</blockquote>"),
        ("<b>a</b> & b", "inline-html", "&lt;b&gt;a&lt;/b&gt; &amp; b"),
        ("![cat](https://e.com/c.png)", "markdown", "[cat](https://e.com/c.png)"),
        ("\\![cat](https://e.com/c.png)", "markdown", "!\u200b[cat](https://e.com/c.png)"),
        ("[a](tg://user?id=1)", "inline-html", "a (<code>tg://user?id=1</code>)"),
        ("[a](JaVa&#115;cript:x)", "markdown", "a (`JaVascript:x`)"),
        ("[https://a.com](https://b.com)", "markdown", "<https://a.com> (<https://b.com>)"),
        ("(see https://e.com/x_a_(b)).", "markdown", "(see <https://e.com/x_a_(b)>)."),
        ("见https://e.com/北京。https://e.com获取", "markdown", "见<https://e.com/北京>。<https://e.com>获取"),
        ("snake_case, info@here.com, @allison", "markdown", "snake_case, info@here.com, @allison"),
        ("@**every**one &#64;here", "plain", "@\u200beveryone @\u200bhere"),
        ("`@all` <at id=all>", "markdown", "`@all` \\<\u200bat id=all>"),
        ("````\n```\n@all\n````", "markdown", "````\n```\n@all\n````"),
        ("````\n```\n@all\n````", "light", "```\n``\u200b`\n@\u200ball\n```"),
        ("\\*a\\* 2 * 3", "light", "\xad*\xada* 2 * 3"),
        ("| a |\n|---|\n| b | c |", "plain", "• a: b | c"),
        (f"| a | b |\n|---|---|\n| {'x' * 70} | c |", "light", f"• a: {'x' * 70}\n  b: c"),
    ],
)
def test_rendering(source, name, expected):
    assert texts(source, name) == [expected]


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize(
    ("unit", "count"), [(".", 4000), ("😀", 3000), ("👨‍👩‍👧‍👦", 500), ("🇨🇳", 900), ("e\u0301", 2500)]
)
def test_a_run_with_no_boundary_is_cut_between_clusters(name, unit, count):
    parts = texts(unit * count, name, 1999)
    assert len(parts) > 1 and all(len(part.encode("utf-16-le")) <= 2 * 1999 for part in parts)
    assert sum(part.count(unit) for part in parts) == count
    assert {part.replace(unit, "") for part in parts} <= {"", "<p></p>"}


def test_a_long_code_block_is_closed_and_reopened_between_lines():
    code = "\n".join(f"    if a[{n:03}] < b: *c = `@all`" for n in range(200))
    parts = texts(f"```python\n{code}\n```", limit=2000)
    assert len(code) > 6000 and all(len(part) <= 2000 for part in parts)
    assert all(part.startswith("```python\n") and part.endswith("\n```") for part in parts)
    assert "\n".join(part[10:-4] for part in parts) == code


def test_the_best_boundary_is_taken():
    assert texts("aaa bbb. ccc\n\nddd eee. fff", limit=24) == ["aaa bbb. ccc", "ddd eee. fff"]
    assert texts("aaa bbb ccc ddd. eee fff ggg", limit=24) == ["aaa bbb ccc ddd.", "eee fff ggg"]
    assert texts("一二三四五六。七八，九十一二", limit=33, measure=utf8_bytes) == ["一二三四五六。", "七八，九十一二"]
    assert texts("**aaa bbb ccc ddd eee**", limit=17) == ["**aaa bbb ccc**", "**ddd eee**"]
    assert texts("aaa bbb ccc\n\n# T\n\nddd eee fff", limit=24) == ["aaa bbb ccc", "# T\n\nddd eee fff"]
    assert texts("a\n\n```\nbbbb\ncccc\ndddd\n```", limit=24) == ["a", "```\nbbbb\ncccc\ndddd\n```"]
    assert texts("see https://example.com/abcdefg", "plain", 28) == ["see", "https://example.com/abcdefg"]


@pytest.mark.parametrize("name", ["markdown", "light", "html", "inline-html"])
def test_a_long_table_repeats_its_header(name):
    parts = texts("| Key | Value |\n|---|---|\n" + "".join(f"| k{n}k | v{n}v |\n" for n in range(100)), name, 400)
    assert len(parts) > 2 and all("Key" in part and "Value" in part for part in parts)
    assert all(sum(f"k{n}k" in part and f"v{n}v" in part for part in parts) == 1 for n in range(100))


@pytest.mark.parametrize(
    "source",
    [
        "> " * 500 + "deep\n\nafter",
        "- " * 500 + "deep\n\nafter",
        "".join(f"{'  ' * n}- x\n" for n in range(60)) + "  " * 60 + "- deep\n\nafter",
        "[" * 500 + "deep" + "](https://e.com)" * 500 + " after",
        "![" * 100 + "deep" + "](https://e.com)" * 100 + " after",
        "*a **b " * 500 + "deep" + " b** a*" * 500 + " after",
    ],
    ids=["quotes", "items", "lists", "links", "images", "emphasis"],
)
def test_deep_nesting_loses_no_text(source):
    shown = "".join(page(DIALECTS["html"], part).text for part in texts(source, "html"))
    assert "deep" in shown and "after" in shown


@pytest.mark.parametrize("unit", ["word ", ".", "**a** ", "- item\n", "a\n\n", "[a](https://e.com) "])
def test_the_work_grows_with_the_input_and_no_faster(unit):
    def measured(count):
        sizes = []
        texts(unit * count, limit=200, measure=lambda part: sizes.append(len(part.text)) or sizes[-1])
        return sum(sizes)

    assert measured(1000) < 5 * measured(250)


def test_a_start_does_not_pay_for_the_parser():
    code = "import sys, hermes_gw.channels.table; sys.exit('markdown_it' in sys.modules or 'regex' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
