"""HTML as people send it."""

from html.parser import HTMLParser


class PageParser(HTMLParser):
    def parse_marked_section(self, i: int, report: int = 1) -> int:
        """`<![` opens a comment that ends at the next `>`, as in a browser. Python's own raises for most of them."""
        return self.parse_bogus_comment(i)

    def close(self) -> None:
        """A tag or comment that never ends is dropped, as in a browser. Older Pythons take quadratic time over it."""
        if self.rawdata.startswith("<"):
            self.rawdata = ""
        super().close()
