"""What is X's own. The rest is in the contract suite."""

import msgspec

from hermes_gw.channels.x import events, transports
from tests.fakes.model import Say
from tests.fakes.platforms.x import KEYS, OAUTH2, Polling, Webhook


def test_a_known_signature():
    assert transports.signature("k3y", b'{"a":1}') == "sha256=MttxnxcsSOidv6Vu0g2eGc2/2+n2UszfX6A0lNJESFM="


def test_what_the_sender_typed():
    urls = [
        {"url": "https://t.co/a", "expanded_url": "https://e.com/?a&lt;"},
        {"url": "https://t.co/b", "expanded_url": "https://twitter.com/messages/media/7"},
    ]
    event = {"id": "7", "sender_id": "1", "dm_conversation_id": "1-9", "entities": {"urls": urls}}
    event = msgspec.convert(event | {"text": "&amp;lt; https://t.co/a https://t.co/b"}, events.Polled)
    assert events.polled(event, events.Includes(), "chat", events.User("9", "bot")).text == "&lt; https://e.com/?a&lt;"


async def test_the_challenge_another_account_and_a_file_that_is_no_picture(connect):
    chat = await connect(Webhook)
    platform = chat.platform
    expected = platform.signed(b"NjE2_x-1=")["x-twitter-webhooks-signature"]
    assert (await platform.post(None, method="GET", crc_token="NjE2_x-1=")).ok == {"response_token": expected}

    elsewhere = await platform.event(said := chat.message())
    await platform.deliver(elsewhere.replace(f'"{platform.bot}"'.encode(), b'"4242"'))
    await chat.say(Say(calls=[("write_file", {"path": "report.txt", "text": "x"})]))
    await chat.shown("report.txt")
    assert not chat.prompts[said.mark]


async def test_a_backlog_and_a_rotated_token_survive_a_restart(connect, monkeypatch):
    class Used(Polling):
        async def open(self):
            await super().open()
            await self.deliver(await self.event(self.said("Old")))

    monkeypatch.setattr(transports, "FIRST_PAGE", 2)
    chat = await connect(Used, **dict.fromkeys(KEYS), **OAUTH2)
    platform, said = chat.platform, [await chat.exchange()]
    platform.token = "expired"
    said.append(await chat.exchange())
    await chat.settled()
    await chat.site.stop()
    for _ in range(5):
        said.append(chat.message())
        await platform.deliver(await platform.event(said[-1]))
    platform.refuse_pages = 1
    await chat.site.start()
    await chat.shown(said[-1].answer)
    assert [sent.text for sent in platform.sent] == [one.answer for one in said]
    assert (platform.refreshes, platform.refuse_pages) == (3, 0) and await chat.site.occurrences("s3cr3t") == 0
