"""A mail's text: out of its HTML, and parted into what is new and what its program appended."""

import re

from hermes_gw.core.web_pages import PageParser

_BLOCK = re.compile("p|div|br|hr|li|tr|h[1-6]|pre|blockquote|table")
_UNSEEN = ("script", "style", "title")
_DEEPEST = 5
_HISTORY = re.compile(
    r"^(?:-{2,30} ?(?:Original(?: Message)?|Ursprüngliche Nachricht|原始邮件|回复的原邮件) ?-{2,30}$"
    r"|(?:_{10,99}\n+)?(?:From|Von|De|发件人) ?[:：].{1,300}\n(?:Sent|Date|Gesendet|Envoyé|发送时间|日期) ?[:：])",
    re.MULTILINE | re.IGNORECASE,
)
# A program's own line names a date or an address, and may have been wrapped once.
_ATTRIBUTION = re.compile(r"^(?:(?:On|Am|Le|El|在)\b.{0,200}\n)?.{0,200}(?:\d{4}|@).{0,200}(?:\n?wrote)?[:：]\Z", re.M)
_SIGNATURE = re.compile(r"^(?:-- $|(?:Sent from my|Get Outlook for|发自我的) ?[\w ]{1,20}\Z)", re.MULTILINE)


class _Page(PageParser):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._pieces: list[str] = []
        self._open = dict.fromkeys((*_UNSEEN, "blockquote", "pre"), 0)
        self._link = ""

    def end_line(self, even_empty: bool = False) -> None:
        text, self._pieces = "".join(self._pieces), []
        text = text if self._open["pre"] else " ".join(text.split())
        if text or even_empty:
            marks = "> " * min(self._open["blockquote"], _DEEPEST)
            self.lines += (marks + ("-- " if line == "--" else line) for line in text.split("\n"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if _BLOCK.fullmatch(tag):
            self.end_line(tag == "br")
        if tag in self._open:
            self._open[tag] += 1
        if tag == "a":
            self._link = dict(attrs).get("href") or ""
        self._pieces.append({"li": "- ", "td": " ", "th": " "}.get(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        if tag == "a" and self._link.startswith("http") and self._link not in "".join(self._pieces[-3:]):
            self._pieces.append(f" ({self._link})")
        if tag == "a":
            self._link = ""
        if tag != "br" and _BLOCK.fullmatch(tag):
            self.end_line()
        if self._open.get(tag):
            self._open[tag] -= 1

    def handle_data(self, data: str) -> None:
        if not any(self._open[tag] for tag in _UNSEEN):
            self._pieces.append(data)


def from_html(html: str) -> str:
    page = _Page()
    page.feed(html)
    page.close()
    page.end_line()
    return "\n".join(page.lines)


def parted(text: str, reply: bool) -> tuple[str, str]:
    """What was written, and the history and signature. Quoted lines with answers between them stay where they are."""
    history = signature = ""
    text = "\n".join("-- " if line != "--" == line.rstrip() else line.rstrip() for line in text.splitlines())
    if reply and (found := _HISTORY.search(text)):
        text, history = text[: found.start()], text[found.start() :]
    if found := _SIGNATURE.search(text := text.rstrip()):
        text, signature = text[: found.start()], text[found.start() :]
    if reply:
        lines = text.split("\n")
        end = len(lines)
        while end and (lines[end - 1].startswith(">") or not lines[end - 1].strip()):
            end -= 1
        if quoted := "\n".join(line[1:].removeprefix(" ") for line in lines[end:]).strip():
            text, history = "\n".join(lines[:end]), f"{quoted}\n\n{history}"
            if found := _ATTRIBUTION.search(text, max(0, len(text) - 600)):
                text = text[: found.start()]
            if found := _SIGNATURE.search(text := text.rstrip()):
                text, signature = text[: found.start()], text[found.start() :]
    return text.strip(), f"{history.strip()}\n\n{signature}".strip()
