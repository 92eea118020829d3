"""A channel: a text-message relay that posts {"id", "from", "text"} to /webhooks/NAME, and takes {"to", "text"}.

channels: [{name: sms, type: relay, api_url: "http://127.0.0.1:9100", token: "${RELAY_TOKEN}", allow: ["+4670123"]}]
"""

import hmac
import json

from yarl import URL

from hermes_gw import plugin as gw


class RelaySettings(gw.ChannelSettings, frozen=True, kw_only=True, tag="relay"):
    token: gw.Secret

    def adapter(self, host: gw.Host) -> gw.Adapter:
        return Relay(self, host)


class Relay:
    capabilities = gw.Capabilities(format=gw.TextFormat(gw.PlainText(), 1600))

    def __init__(self, settings: RelaySettings, host: gw.Host) -> None:
        self.host, self.url, self.bearer = host, URL(settings.api_url), f"Bearer {settings.token}"

    async def call(self, method: str, body: object = None) -> None:
        reply = await self.host.http.call(method, self.url, {"Authorization": self.bearer}, json=body)
        if not reply.ok:
            raise reply.error()

    async def check(self) -> None:
        await self.call("GET")

    async def send(self, to: gw.ReplyAddress, post: gw.Post) -> None:
        await self.call("POST", {"to": to.chat, "text": post.text, "key": post.key})

    async def receive(self, request: gw.WebRequest) -> gw.WebReply:
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), self.bearer.encode()):
            raise gw.Forged("its token is wrong")
        try:
            said = json.loads(request.body)
            id, sender, text = str(said["id"]), str(said["from"]), str(said["text"])
        except (ValueError, KeyError, TypeError) as error:
            raise gw.Malformed("it lacks id, from or text") from error
        await self.host.take(gw.Incoming(id, sender, gw.ReplyAddress(self.host.name, sender), text))
        return gw.WebReply()


def register(plugin: gw.Plugin) -> None:
    plugin.channel(RelaySettings)
