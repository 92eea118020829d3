from copy import deepcopy

import pytest

from tests.cluster.history import Held, Sent, check


def turn(text, *between):
    return [{"role": "user", "text": text}, *between, {"role": "assistant", "text": f"re: {text}"}]


def call(ok=True):
    return [{"role": "assistant", "text": ""}, {"role": "tool", "text": "result", "parts": [{} if ok else {"ok": ok}]}]


A, B, C = turn("a"), turn("b", *call()), turn("c")


def history():
    """`b` was sent after `a` was acknowledged, and `c` while `b` was under way. `d` has an unknown outcome."""
    return [Sent("a", 0, None, 1, {"s"}, ["re: a"]), Sent("b", 2, "s", 4, {"s"}), Sent("c", 3, "s", 5), Sent("d", 6)]


def kinds(messages=A + B + C, runs=1, sent=None, second=None, **more):
    first = Held({"s": messages, **more}, [])
    found = check(sent or history(), {"b": runs}, {"one": first, "two": second or deepcopy(first)})
    return {violation.partition(":")[0] for violation in found}


@pytest.mark.parametrize(
    "state",
    [
        {},
        {"messages": A + C + B},
        {"t": turn("d")},
        {"messages": A + turn("b", *call(ok=False)) + C},
        {"messages": A + turn("b", *call(ok=False)) + C, "runs": 0},
    ],
)
def test_it_allows_what_the_clients_cannot_rule_out(state):
    assert kinds(**state) == set()


@pytest.mark.parametrize(
    ("kind", "state"),
    [
        ("lost", {"messages": A + B}),
        ("stored twice", {"messages": A + B + C + C}),
        ("stored twice", {"t": turn("d"), "u": turn("d")}),
        ("out of order", {"messages": B + A + C}),
        ("run twice", {"runs": 2}),
        ("never run", {"runs": 0}),
        ("run unrecorded", {"messages": A + turn("b") + C}),
        ("result stored twice", {"messages": A + turn("b", *call(), *call()) + C}),
        ("not answered once", {"messages": A + B + C[:1]}),
        ("not answered once", {"messages": A + B + C + C[1:]}),
        ("never sent", {"t": turn("e")}),
        ("misplaced", {"messages": B + C, "t": A}),
        ("misplaced", {"messages": A + B, "t": C}),
        ("differs", {"second": Held({"s": A + C + B}, [])}),
        ("differs", {"second": Held({"s": A + B + C, "t": []}, [])}),
        ("verify", {"second": Held({"s": A + B + C}, ["a broken chain"])}),
        ("wrong reply", {"sent": [*history(), Sent("e", 7, replies=["re: a"])]}),
        ("refused", {"sent": [*history(), Sent("e", 7, errors=["500"])]}),
    ],
)
def test_it_finds_each_kind_of_violation(kind, state):
    assert kinds(**state) == {kind}
