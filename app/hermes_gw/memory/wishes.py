"""Finds what a message asks to have remembered. A question about memory, or a quotation, asks for nothing."""

import re
from itertools import pairwise

_MOST_WISHES = 10
# A longer message is mostly pasted material, so there only the first line can hold a wish.
_SHORT = 1500
_HINT = re.compile("emember|EMEMBER|forget|in mind|记|記|忘")
_NOT_OWN = re.compile(r"```.*?(?:```|\Z)|^[ \t]*>[^\n]*", re.DOTALL | re.MULTILINE)
_QUOTED = re.compile(r'"[^"]*"|“[^”]*”|「[^」]*」')
_ABBREVIATIONS = "".join(rf"(?<!\b{word})" for word in ("[A-Za-z]", "Mr", "Ms", "Mrs", "Dr", "St", "Prof", "No", "vs"))
_END = re.compile(rf"{_ABBREVIATIONS}\.+\s+|[!?]+\s+|[。！？]+\s*")

_FILLER = r"(?:(?:please|pls|also|and|oh|ok|okay|hey|hi|hello|now|just|so|btw|by the way|thanks|always)[ ,!]+)*"
_POLITE = r"(?P<polite>(?:can|could|will|would) you (?:please |also )*)"
_VERB = r"(?:remember|keep in mind|bear in mind|(?:don['’]?t|do not|never) forget)"
_LATER = r"(?: (?:for (?:later|next time|the future|me)|from now on))?"
_ENGLISH = re.compile(
    rf"(?:^|(?<=[,;] )(?=please|(?:and )?{_VERB} that)){_FILLER}"
    rf"(?:{_POLITE}|i(?: want| need|['’]d like| would like) you to )?{_VERB}"
    rf"(?P<object> (?:this|that|it|these|the following)(?: facts?| about me)?\b(?!['’]))?{_LATER}"
    r"(?P<mark>\s*[:：,]|\s+[-–—]|\b)\s*",
    re.IGNORECASE,
)
_CHINESE = re.compile(
    r"(?:^|(?<=[，,；;]))\s*(?:另外|还有|還有|对了|對了|好的|以后|以後)?"
    r"(?P<polite>(?:你)?(?:能不能|可不可以|能|可以)(?:帮我|幫我))?(?P<please>[请請]|麻烦|麻煩)?(?:你|您)?(?:帮我|幫我)?(?:一定|务必|務必)?要?"
    r"(?:[记記](?:住|下来?|下來|一下|好)|牢[记記]|(?:[别別]|不要)忘[了记記]|[记記]得(?=我))(?!了)(?:一下)?"
    r"(?P<object>[这這](?:一[点點]|件事|[个個](?=[：:，,。！!]|$)))?(?P<mark>\s*[:：，,])?\s*"
)
_NO_FACT = re.compile(
    r"(?:to (?!always|never)|(?:when|what|how|who|where|why|which|if|whether|me|time|nothing|everything)\b|的)", re.I
)
_STATEMENT = re.compile(r"\b(?:i|my|we|our|is|are|has|have|always|never)\b", re.IGNORECASE)
_ASKS = re.compile(r"(?:[?？]|[吗嗎呢]|了[没沒]有?|什[么麼])[\s。.!！]*$")
_GOES_ON = re.compile(r"(?:(?:and |also,? )?(?:i|my|we|our|it|its|he|she|his|her|they)\b|[我他她它])", re.IGNORECASE)
_COURTESY = re.compile(
    r"(?:[,，]\s*(?:please|ok|okay|thanks|thank you|好吗|好嗎|可以吗|谢谢|謝謝))?[\s.!?。！？,，]*$", re.I
)
_BULLET = re.compile(r"\s*(?:[-*•]|\d+[.)、])\s*")


def wishes(message: str) -> list[str]:
    text = message if len(message) <= _SHORT else message[: 4 * _SHORT].lstrip().partition("\n")[0]
    if not _HINT.search(text):
        return []
    lines = [" ".join(line.split()) for line in _NOT_OWN.sub("", text).splitlines()]
    found: list[str] = []
    for number, line in enumerate(lines):
        sentences = _sentences(line)
        for place in range(len(sentences) if len(message) <= _SHORT else 1):
            found += _stated(sentences, place, lines[number + 1 :])
    cleaned = (_COURTESY.sub("", wish) for wish in found)
    return [wish for wish in dict.fromkeys(cleaned) if any(map(str.isalnum, wish))][:_MOST_WISHES]


def _unquoted(text: str) -> str:
    return _QUOTED.sub(lambda found: "_" * len(found[0]), text)


def _sentences(line: str) -> list[str]:
    ends = [0, *(found.end() for found in _END.finditer(_unquoted(line))), len(line)]
    return [line[start:end] for start, end in pairwise(ends)]


def _wish(sentence: str) -> re.Match[str] | None:
    return _ENGLISH.search(plain := _unquoted(sentence)) or _CHINESE.search(plain)


def _stated(sentences: list[str], place: int, below: list[str]) -> list[str]:
    sentence = sentences[place]
    if (wish := _wish(sentence)) is None:
        return []
    rest, marked = sentence[wish.end() :], bool(wish["mark"] and wish["mark"].strip())
    bare = _COURTESY.sub("", rest)
    if _ASKS.search(sentence) and bare == rest.rstrip(" .!?。！？"):  # It asks, and not just "…, OK?".
        if not wish["polite"] or not (wish["object"] or wish.re is _CHINESE):
            return []
        rest = bare.rstrip("吗嗎")
    if bare.lower() in ("", "please", "哦", "啊"):
        if marked and wish["mark"].strip() in ":：":
            return _listed(below)
        # "I am vegan. Please remember that."
        before = sentence[: wish.start()].strip() or (sentences[place - 1] if place else "")
        return [before] if _GOES_ON.match(before) and not _ASKS.search(before) and not _wish(before) else []
    if _NO_FACT.match(rest) and not (wish["object"] and rest.lower().startswith(("when", "if"))):
        return []
    if wish.re is _ENGLISH and not (marked or wish["object"] or _STATEMENT.search(rest)):
        return []
    for following in sentences[place + 1 :]:
        if not _GOES_ON.match(following) or _ASKS.search(following) or _wish(following):
            break
        rest += following
    return [rest]


def _listed(lines: list[str]) -> list[str]:
    """The list below "Remember:", or else the next line."""
    lines = [line for line in lines if line]
    items = []
    for line in lines:
        if not (bullet := _BULLET.match(line)):
            break
        items.append(line[bullet.end() :])
    return items or lines[:1]
