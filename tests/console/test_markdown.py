import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermes_gw.console.markdown import LONGEST, to_html
from tests.console.visitor import Html

TAGS = re.compile("p|a|span|br|hr|pre|code|em|strong|s|ul|ol|li|blockquote|table|thead|tbody|tr|th|td|h[1-6]")
PIECES = (
    *("[", "]", "](", "![", ")", "<", ">", '"', "'", "`", "```", "\n", "\n\n", " ", "*", "|", "|-|", "- ", "# ", "\\"),
    *("javascript:x", "JaVa\tscript:x", "&#106;avascript:x", "data:text/html,x", "//a.example", "/api/memory", "x"),
    *("https://a.example/", "<script>", "<img src=x onerror=y>", " onclick=", "&quot;", "[a](", "![a]("),
)


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_nothing_runs_and_nothing_is_fetched(text):
    html = Html(to_html(text))
    for tag, attributes in html.tags:
        assert TAGS.fullmatch(tag)
        assert attributes.keys() <= {"href", "title", "target", "rel", "class", "start", "tabindex"}
    assert all(url.startswith("https://") for url in html.values("href"))


@pytest.mark.parametrize(
    ("written", "text", "links"),
    [
        ("<b onclick=x>a</b>", "<b onclick=x>a</b>", []),
        ("[a](javascript:alert(1)) [b](data:text/html,x) [c](/sign-in) <javascript:x>", "a b c javascript:x", []),
        ("![chart](https://a.example/c.png?q=1)", "[image: chart]", ["https://a.example/c.png?q=1"]),
        ("[![](https://a.example/c.png)](https://b.example)", "[image]", ["https://b.example"]),
        ("See https://a.example/x_y.", "See https://a.example/x_y .", ["https://a.example/x_y"]),
        ("```<i>\n<i>\n```", "<i>", []),
    ],
)
def test_what_is_shown(written, text, links):
    html = Html(to_html(written))
    assert (html.text, html.values("href"), html.values("src")) == (text, links, [])


def test_structure():
    assert to_html("3. **注意：**好\n4. b") == '<ol start="3"><li><strong>注意：</strong>好</li><li>b</li></ol>'
    assert '<td class="right">1</td>' in to_html("|a|\n|-:|\n|1|")
    assert to_html("<" * (LONGEST + 1)) == f'<p class="verbatim">{"&lt;" * (LONGEST + 1)}</p>'
