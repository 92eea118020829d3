"""What is Teams' own. The rest, with the tokens that must be refused, is in the contract suite."""

import json

from hermes_gw.channels.contract import Post
from hermes_gw.channels.teams import connector
from hermes_gw.core.delivery import ReplyAddress
from tests.fakes.model import Say
from tests.fakes.platforms.base import CHANNEL
from tests.fakes.platforms.teams import Teams


async def test_keys_and_tokens_are_renewed_and_a_foreign_service_gets_no_token(connect, monkeypatch):
    chat = await connect(Teams)
    platform = chat.platform
    await chat.exchange()
    platform.keys["other"], platform.token = ("other", "msteams"), "s3cr3t-token-1"
    event = await platform.event(said := chat.message())
    assert (await platform.post(json.dumps(event).encode(), platform.signed(by="other"))).status == 401
    assert platform.key_fetches == 1
    monkeypatch.setattr(connector, "KEYS_PAUSE", 0)
    await platform.deliver(event, by="other")
    await chat.shown(said.answer)

    # The same server under another name: it would take the answer, if that were sent there.
    foreign = f"{platform.url.replace('127.0.0.1', 'localhost')}/emea/"
    await platform.deliver(await platform.event(said := chat.message()) | {"serviceUrl": foreign}, serviceurl=foreign)
    await chat.until(lambda: chat.prompts[said.mark])
    await chat.settled()
    assert not chat.showing(said.answer) and (await chat.status())["dead_letters"] == 1

    # A chat that the configuration names comes with no context.
    await chat.site.gateway.channels.all[CHANNEL].adapter.send(
        ReplyAddress(CHANNEL, "19:ops"), Post("0" * 24, "Alert", "Alert")
    )
    assert chat.showing("Alert")


async def test_documents_go_through_onedrive(connect):
    from microsoft_teams.api import FileConsentCard, FileInfoCard

    chat = await connect(Teams)
    platform, drive = chat.platform, "https://firm.sharepoint.com/drive"
    platform.files["in"] = b"The document's words"
    write = Say(calls=[("write_file", {"path": "report.txt", "text": "The report"})])
    file = {"contentType": "application/vnd.microsoft.teams.file.download.info", "name": "notes.txt"}
    event = await platform.event(said := chat.message(write))
    await platform.deliver(event | {"attachments": [file | {"content": {"downloadUrl": f"{drive}/in?tempauth=a%2Fb"}}]})
    await chat.shown(said.answer)
    await chat.settled()
    assert "The document's words" in chat.asked(said)

    offer = FileConsentCard.model_validate(platform.sent[-1].raw["attachments"][0]["content"])
    place = {"uploadUrl": f"{drive}/out", "contentUrl": f"{drive}/view", "name": "report.txt", "uniqueId": "u1"}
    value = {"type": "fileUpload", "action": "accept", "context": offer.accept_context, "uploadInfo": place}
    consent = {"type": "invoke", "name": "fileConsent/invoke", "value": value}
    await platform.deliver(platform.activity(platform.said("", sender=platform.stranger), **consent))
    assert "out" not in platform.files and "run out" in platform.sent[-1].text
    await platform.deliver(platform.activity(platform.said(""), **consent))
    assert platform.files["out"] == b"The report" and offer.size_in_bytes == 10
    assert FileInfoCard.model_validate(platform.sent[-1].raw["attachments"][0]["content"]).unique_id == "u1"

    await chat.say(write, group=True, mention=True)
    assert not (await chat.shown("report.txt")).files
