"""A model that hangs, or streams without end, costs its own turn and nothing else."""

import asyncio
import itertools
import json

import pytest

from tests.fakes.model import Raw, Say
from tests.harness import until


def chunk(**delta):
    return b"data: %b\n\n" % json.dumps({"choices": [{"index": 0, "delta": delta}]}).encode()


def call(**function):
    return chunk(tool_calls=[{"index": 0, "id": "c", "function": function}])


LONG = "word " * 2000
ENDLESS = {
    "text": (b"", chunk(content=LONG)),
    "reasoning": (b"", chunk(reasoning_content=LONG)),
    "an open thinking tag": (chunk(content="<think>"), chunk(content=LONG)),
    "a call written as text": (chunk(content='<tool_call>{"'), chunk(content=LONG)),
    "blanks": (b"", chunk(content=" " * 10_000)),
    "arguments": (call(name="lookup", arguments='{"k": "'), call(arguments=LONG)),
    "one line": (b"data: ", LONG.encode()),
    "one event": (b"", b"data: %b\n" % LONG.encode()),
}
EMPTY = {"comments": b": still here\n\n", "empty deltas": chunk(content=""), "blank lines": b"\n"}


async def goes_on(site, model, session_id):
    """The model's connection is closed, and the session takes another turn."""
    await until(lambda: not model.running)
    model.default = Say("ok")
    assert (await site.admin.chat("again", session_id))["reply"] == "ok"
    assert site.gateway.admission.open_turns == 0


@pytest.fixture
def once(start):
    return lambda **sections: start(routing={"retry": {"attempts": 1}}, **sections)


@pytest.mark.parametrize("kind", ENDLESS)
async def test_output_without_end_is_cut_off(once, model, monkeypatch, kind):
    monkeypatch.setattr("hermes_gw.models.endpoint.MAX_REPLY_CHARACTERS", 50_000)
    monkeypatch.setattr("hermes_gw.models.endpoint.MAX_REPLY_BYTES", 2_000_000)
    site, (first, rest), sent = await once(), ENDLESS[kind], itertools.count()
    model.default = lambda body: Raw(itertools.chain([first], (rest for _ in sent)), pause=0)
    events = (await site.admin.send("hi", stream=True)).events
    assert events[-1]["type"] == "error" or events[-1]["finish"] == "length"
    assert next(sent) < 2000
    await goes_on(site, model, events[0]["session_id"])


@pytest.mark.parametrize("kind", EMPTY)
@pytest.mark.parametrize("first", [b"", chunk(content="Well")], ids=["from the start", "after a word"])
async def test_signs_of_life_with_no_output_time_out(once, model, kind, first):
    site = await once(main={"timeouts": {"first_token": "1s" if first else "200ms", "idle": "200ms"}})
    model.default = lambda body: Raw(itertools.chain([first], itertools.repeat(EMPTY[kind])), pause=0.01)
    error = (await site.admin.send("hi")).error(504)
    await site.reload(models=[{"name": "main", "url": model.url}])
    await goes_on(site, model, error["session_id"])


async def test_a_trickle_ends_with_the_turns_time_and_keeps_its_text(once, model):
    site = await once(turn={"timeout": "1s"})
    model.default = lambda body: Raw(itertools.repeat(chunk(content="and ")), pause=0.01)
    events = (await site.admin.send("hi", stream=True)).events
    assert events[-1]["outcome"] == "stopped"
    assert events[-1]["reply"].split() == "".join(one["text"] for one in events if one["type"] == "delta").split()
    await site.reload(turn={})
    await goes_on(site, model, events[0]["session_id"])


async def test_one_that_hangs_holds_up_no_other_and_gives_back_its_slots(start, model, new_model):
    hung, never = await new_model(), asyncio.Event()
    hung.default = Say("late", wait=never)
    site = await start(
        models=[{"name": "main", "url": model.url}, {"name": "hung", "url": hung.url, "max_concurrency": 2}]
    )
    stuck = [await site.admin.begin("hi", model="hung") for _ in range(4)]
    await hung.called(2)
    assert (await site.admin.chat("hi"))["reply"] == "ok"
    for id in reversed(stuck):
        assert not (await site.admin.post(f"/api/sessions/{id}/stop")).ok["running"]
    await until(lambda: hung.cancelled == 2)
    hung.default = Say("back")
    assert (await site.admin.chat("hi", stuck[0], model="hung"))["reply"] == "back"
