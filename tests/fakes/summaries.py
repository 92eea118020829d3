"""A scripted summariser: it keeps the sentences that state a planted fact, newest last, as far as they fit."""

import re

from tests.fakes.model import Say

FACT = re.compile(r"The code of \w+ is \d+\.")


def is_summary(request):
    return "running summary" in str(request["messages"][0]["content"])


def summarised(request):
    facts = dict.fromkeys(FACT.findall(request["messages"][-1]["content"]))
    return Say(" ".join(["Facts:", *facts]))


def with_summaries(answer=None, summary=summarised):
    """A default for FakeModel. Each of the two is a reply, or a function of the request."""

    def reply(request):
        chosen = summary if is_summary(request) else answer or Say("ok")
        return chosen(request) if callable(chosen) else chosen

    return reply
