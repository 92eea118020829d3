"""What the clients of a cluster saw, what its nodes hold in the end, and whether the two can both be right."""

from collections import Counter
from dataclasses import dataclass, field


def answer_to(text):
    return f"re: {text}"


@dataclass
class Sent:
    """One message, however often it was repeated. Its text is unique, and is also its key and its tool's argument."""

    text: str
    began: float
    to: str | None = None
    """The session that it named."""
    acknowledged: float | None = None
    """When the first `accepted` came."""
    sessions: set[str] = field(default_factory=set)
    """Those that its acknowledgements named."""
    replies: list[str] = field(default_factory=list)
    attempts: int = 0
    errors: list[str] = field(default_factory=list)
    """Those that no fault excuses: all but a 503 or a broken connection."""


@dataclass
class Held:
    """The final state of one node."""

    sessions: dict[str, list[dict]]
    """Each one's messages, as the API shows them."""
    problems: list
    """What `verify` found."""


def check(sent, runs, nodes):
    """Each violation, in words. `runs` counts the tool's runs by argument, and `nodes` maps a name to its Held."""
    found = []
    for message in sent:
        found += [f"refused: {message.text!r} got {error}" for error in message.errors]
        if any(reply != answer_to(message.text) for reply in message.replies):
            found.append(f"wrong reply: {message.text!r} got {message.replies}")
    found += [f"run twice: the call of {text!r} ran {count} times" for text, count in runs.items() if count > 1]
    first_name, first = next(iter(nodes.items()))
    for name, node in nodes.items():
        found += [f"verify: {name}: {problem}" for problem in node.problems]
        for id in sorted(first.sessions.keys() | node.sessions.keys()):
            if first.sessions.get(id) != node.sessions.get(id):
                found.append(f"differs: session {id} on {first_name} and {name}")
        found += _check_sessions({message.text: message for message in sent}, runs, node.sessions)
    return list(dict.fromkeys(found))


def _check_sessions(sent, runs, sessions):
    stored = Counter()
    for id, messages in sessions.items():
        latest = None
        for text, rest in _turns(messages):
            stored[text] += 1
            if (message := sent.get(text)) is None:
                yield f"never sent: {text!r} in {id}"
                continue
            if message.sessions - {id} or message.to not in (None, id):
                yield f"misplaced: {text!r} is in {id}, sent to {message.to}, accepted in {sorted(message.sessions)}"
            # Messages that were under way together may be stored in either order.
            if latest and message.acknowledged is not None and message.acknowledged < latest.began:
                yield f"out of order: {text!r} follows {latest.text!r} in {id}"
            latest = message if latest is None or message.began > latest.began else latest
            yield from _check_turn(text, rest, runs)
    yield from (f"stored twice: {text!r}, {count} times" for text, count in stored.items() if count > 1)
    yield from (f"lost: {text!r}" for text, one in sent.items() if one.acknowledged is not None and not stored[text])


def _check_turn(text, rest, runs):
    answers = [message["text"] for message in rest if message["role"] == "assistant" and message["text"]]
    if answers != [answer_to(text)]:
        yield f"not answered once: {text!r} has {answers}"
    results = tool_results(rest)
    if len(results) > 1:
        yield f"result stored twice: {text!r} has {results}"
    if bool(results) < bool(runs.get(text)):
        yield f"run unrecorded: the call of {text!r}"
    if any(result.get("ok", True) for result in results) and not runs.get(text):
        yield f"never run: the call of {text!r} has a result"


def tool_results(messages):
    return [part for message in messages if message["role"] == "tool" for part in message["parts"]]


def _turns(messages):
    """Each user's text, with the messages that follow it."""
    turns = []
    for message in messages:
        if message["role"] == "user" or not turns:
            turns.append((message["text"], []))
        else:
            turns[-1][1].append(message)
    return turns
