"""A dialect of each family, and what a reader would see of its output, by a parser that is not ours."""

from html.parser import HTMLParser

from markdown_it import MarkdownIt

from hermes_gw.channels.markup.dialect import Dialect
from hermes_gw.channels.markup.html import Html
from hermes_gw.channels.markup.markdown import LightMarkdown, Markdown

_COMMONMARK = MarkdownIt("commonmark", {"html": True, "maxNesting": 100}).enable(["table", "strikethrough"])
_COMMONMARK.validateLink = lambda url: True
UNSEEN = dict.fromkeys(map(ord, "\u200b\u00ad"))


class Full(Markdown):
    inert_code = True


class Poor(Markdown):
    styles = frozenset({"bold"})
    tables = code_blocks = inline_code = autolinks = backslashes = False
    headings = 0
    entities = "<>&"
    line_break = "  \n"


DIALECTS = {
    "plain": Dialect(),
    "markdown": Full(),
    "poor": Poor(),
    "light": LightMarkdown(),
    "html": Html(),
    "inline-html": Html(["b", "i", "s", "a", "code", "pre", "blockquote"]),
}


class Page(HTMLParser):
    """It fails on tags that do not pair."""

    def __init__(self, html):
        super().__init__()
        self.open, self.tags, self.links, self.text, self.prose = [], [], [], "", ""
        self.feed(html)
        self.close()
        assert not self.open, html

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        if tag not in ("br", "hr"):
            self.open.append(tag)
        self._edge(tag)

    def handle_startendtag(self, tag, attributes):
        self.tags.append(tag)
        self._edge(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        self._edge(tag)

    def _edge(self, tag):
        self.prose += "" if tag in ("b", "i", "s", "em", "strong", "del") else " "

    def handle_data(self, data):
        self.text += data
        self.prose += "" if {"code", "pre"} & set(self.open) else data


def page(dialect, text):
    """None for a dialect that has no parser to ask."""
    if isinstance(dialect, Html):
        return Page(text)
    if isinstance(dialect, Markdown) and not isinstance(dialect, LightMarkdown):
        return Page(_COMMONMARK.render(text))
    return None
