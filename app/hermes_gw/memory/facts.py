"""What a fact is about, by rules for English and Chinese. Two facts about one subject cannot both be true.

To keep a stale fact costs little, since the prompt dates each one; to replace a true one loses it. So a fact has a
subject only where its form leaves no doubt.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple


class Fact(NamedTuple):
    wording: str
    """Equal for duplicates."""
    subjects: Sequence[str]
    touches: Sequence[str]
    """Its subjects, if it says more besides: it replaces facts about them, and no such fact replaces it."""
    profile: bool
    first_person: bool


def _any(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# A model writes of "the user" what the user says in the first person.
_SPELLINGS = [
    (re.compile(pattern, re.IGNORECASE), plain)
    for pattern, plain in (
        (r"’", "'"),
        (r"^(?:the )?user's\b", "my"),
        (r"^(?:the )?user is\b|\bi'm\b", "I am"),
        (r"^(?:the )?user has\b|\bi've\b", "I have"),
        (r"^(?:the )?user does(?: not|n't)\b|\bi don't\b", "I do not"),
        (r"^(?:the )?user ((?:now |no longer |really )?)(live|work|like|love|hate|dislike|enjoy|prefer)s\b", r"I \1\2"),
        (r"\bmy name's\b", "my name is"),
        (r"\bfavorite\b", "favourite"),
        (r"\bcolor\b", "colour"),
        (r"^(?:该|這個|这个)?用[户戶](?=的|叫|是|住|在|不|很|最|喜|讨|对|现)", "我"),
    )
]
_TOKEN = re.compile(r"[a-z]+|-?\d+(?:[.,:]\d+)*|[^\s.,;:!?'\"“”‘。、「」()\-]")
_NOW = re.compile(
    r"^(?:actually|now|from now on),? |(?<=\bi )(?:(?:now|currently|really|just|actually) )+|(?<=\bis )now "
    r"|(?<=\bmy )(?:new|current) |,? (?:now|these days|any ?more|instead|very much|a lot)$"
    r"|^(?:其实|现在|以后),?|(?<=我)(?:现在|目前|已经|如今)+|现在(?=是|叫)|(?<=我的)新(?!闻)|了$",
    re.IGNORECASE,
)
_CLAUSES = re.compile(
    r"[;。!]\s*|(?<![A-Z])(?<!\b[A-Z][a-z])(?<!\bMrs)\. |,? (?:and|but) (?=(?i:i|my|live|work|like|love|hate|am)\b)"
    r"|, (?=[a-z]|I\b)|,(?=[^\x00-\x7f])"
)
_CORRECTION = re.compile(r"not\b|不是", re.IGNORECASE)
_MORE = re.compile(r"\b(?:and|with|but|because|since|as|who|which)\b|[和跟]", re.IGNORECASE)
_SOMETIMES = re.compile(
    r"\b(?:also|too|sometimes|when|if|during|until|part[- ]time|weekends?|weekdays?|nights?|summer|winter|\w+days)\b"
    r"|也|还|有时|周末|夏天|冬天|兼职|以前|曾经|之一|过$",
    re.IGNORECASE,
)
_FIRST_PERSON = re.compile(r"\b(?:i|my|me)\b|我(?!们)", re.IGNORECASE)

# Of these a person has one at a time. The first group is the value.
_SINGLE = [
    (subject, re.compile(pattern, re.IGNORECASE))
    for subject, pattern in (
        ("name", r"(?:my name is|i am (?:called|named)|我的?(?:名字|姓名)(?:是|叫)|我叫(?![了他她你过]))\s*(.+)"),
        ("address as", r"(?:(?:please )?call me (?!at|on|back)|请?(?:叫|称呼)我)(.+)"),
        ("dwelling", r"i (?:do not |no longer )?live in an? (.+)"),
        (
            "home",
            r"i (?:(?:do not |no longer )?live in|am (?:based|living) in|(?:have )?moved to) (?!the \w+ team)(.+)",
        ),
        ("home", r"我家?(?:不再?)?(?:居?住在|搬到了?|搬去了?|搬家到了?|定居在)(.+)"),
        ("employer", r"i (?:(?:do not |no longer )?work|am working|am employed) (?:at|for|by) (?!home|\d)(.+)"),
        ("employer", r"我(?:不再?)?在(?!家)(.+?)(?:工作|上班|任职)"),
        ("job", r"(?:i (?:do not |no longer )?work as|my (?:job|occupation|profession) is(?= an? )) (?:an? )?(.+)"),
        ("job", r"我的(?:职业|工作)是(.+)"),
        ("age", r"i am (\d+)(?: years old)?"),
        ("age", r"我(?:今年)? ?([\d一二三四五六七八九十]+) ?岁"),
        (
            "reply language",
            r"(?:please |always )*(?:answer|reply|respond)(?: to)?(?: me)? in ((?-i:[A-Z])\w+|\w+(?:ish|ese))",
        ),
        ("reply language", r"请?(?:总是|一直|都)?用(\w{1,4}[文语])(?:回答|回复)我?"),
    )
]
_NEGATED = re.compile(r"i (?:do not|no longer) |我家?不", re.IGNORECASE)
_TASTE = re.compile(
    r"i (?:do not |no longer )?(?:like|love|enjoy|hate|dislike|can't stand) (.+)"
    r"|我(?:很|非常|特别|不太|不再|不)*(?:喜欢|喜歡|爱|讨厌|討厭)(?!的)[吃喝]?(?!的)([^的]+)",
    re.IGNORECASE,
)
_PREFERENCE = re.compile(r"i prefer (.+) (?:over|to) (.+)", re.IGNORECASE)
_CONDITION = re.compile(
    r"i am (?:not |no longer )?(?:an? )?(.+)|我(?:不再?)?是(.+)|我对(.+?)(?:不再?)?过敏", re.IGNORECASE
)
_OWN = re.compile(r"(?:my|our|the) (.{1,60}?) (?:is|are|has changed to) (not |no longer )?(.+)", re.IGNORECASE)
_OWN_CHINESE = re.compile(r"我们?(?:的|家的?|(?=最))(.{1,20}?)(不再?)?(是|名叫|叫做?|改成了?|改为|换成了?)(.+)")

_ATTRIBUTE = re.compile(
    r"(?:favourite|preferred|default|main|primary|usual) .*|(?:.* )?"
    + _any("""name nickname surname username number id code codeword word password passphrase pin address e-?mail phone
        birthday birthdate anniversary age size height weight colour language timezone zone city town country hometown
        title role team department employer company manager boss editor ide shell browser os system date deadline
        budget salary limit port version url host region currency pronouns type plate seat desk room office branch
        extension major""")
)
_SEVERAL = re.compile(
    r".*\b"
    + _any("""friend colleague coworker brother sister son daughter child children kid cousin uncle aunt neighbou?r
        client customer student hobby hobbies interest goal task skill allergy allergies problem idea plan question""")
    + "s?|.*"
    + _any("朋友 同事 同学 哥哥 姐姐 弟弟 妹妹 儿子 女儿 孩子 邻居 客户 学生 爱好 兴趣 目标 任务 问题 想法 计划")
)
_BEING = re.compile(".*" + _any("爸爸 妈妈 父亲 母亲 妻子 丈夫 老婆 老公 太太 先生 猫 狗 宠物 车 房子 电脑 手机"))
# These describe what they stand before: "my manager is away" names no manager.
_STATE = re.compile(
    _any(r"""very too so quite really always never often usually still being on in at from out off away busy sick ill
        late great good bad nice kind new old long short hard easy small big large slow fast broken important secret
        private wrong \w{3,}ing \w{3,}ed allergic afraid""")
    + r"\b"
)
_COLOUR = re.compile(_any("red blue green black white silver gr[ae]y yellow orange brown purple pink") + "|.色的?")
_WHEN_OR_WHERE = re.compile(r"(?:on|at|in) (?:the )?(?=[A-Z\d]|\w+ \d)")
_IN_PROFILE = re.compile(
    r"\b(?:i prefer|i am (?:allergic|vegan|(?:a )?vegetarian)|i speak|my (?:\w+ )?(?:language|time ?zone|pronouns))\b"
    r"|^(?:to |please )?(?:always|never|answer|reply|respond)\b"
    r"|我.{0,10}过敏|我吃素|我的(?:母语|时区)|我(?:偏好|更喜欢)|^请?回[答复]",
    re.IGNORECASE,
)
_PROFILE_SUBJECTS = frozenset(subject for subject, _ in _SINGLE)


def _plain(text: str) -> str:
    return " ".join(_TOKEN.findall(text.casefold()))


def read_fact(text: str) -> Fact:
    text = " ".join(unicodedata.normalize("NFKC", text.replace("\n", "; ")).split())
    for pattern, plain in _SPELLINGS:
        text = pattern.sub(plain, text)
    clauses = [
        part for part in _CLAUSES.split(_NOW.sub("", text.rstrip(".。!"))) if part and not _CORRECTION.match(part)
    ]
    subjects = [subject for clause in clauses for subject in _subjects(_NOW.sub("", clause.strip()))]
    whole = len(clauses) == 1 and not _MORE.search(clauses[0])
    profile = len(text) <= 300 and bool(_IN_PROFILE.search(text) or _PROFILE_SUBJECTS.intersection(subjects))
    return Fact(
        _plain(text), subjects if whole else (), () if whole else subjects, profile, bool(_FIRST_PERSON.search(text))
    )


def _valued(subject: str, value: str, negated: bool) -> list[str]:
    """A denial contradicts only the value that it names."""
    return [f"{subject} = {_plain(value)}", *([] if negated else [subject])]


def _subjects(clause: str) -> list[str]:
    if found := _TASTE.fullmatch(clause):
        return [f"taste = {_plain(found[1] or found[2])}"]
    if found := _PREFERENCE.fullmatch(clause):
        return [f"preference = {sorted(map(_plain, found.groups()))}"]
    if _SOMETIMES.search(clause):
        return []
    for name, pattern in _SINGLE:
        if found := pattern.fullmatch(clause):
            return _valued(name, found[1], bool(_NEGATED.match(clause)))
    if found := _OWN.fullmatch(clause):
        subject = _english_attribute(found[1].casefold(), found[3])
        whose = clause[:3].casefold().strip()
        return _valued(f"{whose} {subject or found[1].casefold()}", found[3], bool(found[2]) or not subject)
    if found := _OWN_CHINESE.fullmatch(clause):
        subject = _chinese_attribute(found[1].strip().casefold(), found[3], found[4])
        whose = "我们" if clause.startswith("我们") else "我"
        return _valued(f"{whose} {subject or found[1]}", found[4], bool(found[2]) or not subject)
    if found := _CONDITION.fullmatch(clause):
        return [f"condition {found.lastindex} = {_plain(found[found.lastindex or 1])}"]
    return []


def _english_attribute(thing: str, value: str) -> str | None:
    """Which property of the thing the value gives. "My car is red" and "my car is a Fiat" give two."""
    if _SEVERAL.fullmatch(thing) and not thing.startswith(("favourite ", "best ")):
        return None
    if value.casefold().startswith(("called ", "named ")) or thing.endswith("'s name"):
        return thing.removesuffix("'s name") + " name"
    if placed := _WHEN_OR_WHERE.match(value):
        is_date = re.search("(?:birthday|anniversary|deadline|date)$", thing)
        return thing if is_date else f"{thing} {placed[0][:2]}{'#' * value[placed.end()].isdigit()}"
    if re.fullmatch(r"\d+ (?:years?|months?) old", value):
        return f"{thing} age"
    if _ATTRIBUTE.fullmatch(thing):
        described = _STATE.match(value) or value.startswith(("a ", "an "))
        return thing if thing.startswith("favourite ") or not described else None
    if _COLOUR.fullmatch(value):
        return f"{thing} colour"
    if re.fullmatch(r"an? [A-Z][\w-]*(?: [A-Z\d][\w-]*)*", value):
        return f"{thing} make"
    if re.fullmatch(r"\S*\d\S*", value):
        return f"{thing} number"
    return f"{thing} name" if re.fullmatch(r"[A-Z][\w-]*(?: [A-Z][\w-]*)*", value) else None


def _chinese_attribute(thing: str, verb: str, value: str) -> str | None:
    if _SEVERAL.fullmatch(thing) and not thing.startswith("最") and not thing.endswith(("男朋友", "女朋友")):
        return None
    if "叫" in verb or thing.endswith("名字"):
        return thing.removesuffix("名字").removesuffix("的") + " name"
    if thing.startswith("最"):
        return thing.replace("最爱", "最喜欢")
    if _COLOUR.fullmatch(value) and not thing.endswith("色"):
        return f"{thing} colour"
    return None if _BEING.fullmatch(thing) or re.match("一?[个位名只]|.*[的人]$", value) else thing
