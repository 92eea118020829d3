"""A model provider: a server that takes {"system", "turns"} and streams lines of {"text"}, then {"used"}.

models: [{name: main, provider: lines, url: "http://127.0.0.1:9000/generate", tools: false}]
"""

from collections.abc import Callable

import msgspec
from yarl import URL

from hermes_gw.plugin import ModelSettings, Plugin, Provider, Rendering, ReplyBuilder, Request, Usage, Wire, compose


class Lines(Provider):
    def __init__(self, settings: ModelSettings, url: URL) -> None:
        self.chat_url = url
        self.headers = {"Content-Type": "application/json", "X-Key": str(settings.api_key or "")}

    def render(self, request: Request, rendering: Rendering) -> Wire:
        turns = [[message.role, message.text] for message in request.messages]
        return compose("turns", turns, request.parameters.fields(), system_fields={"system": request.instructions})

    def parser(self, reply: ReplyBuilder) -> Callable[[bytes], bool]:
        def take(document: bytes) -> bool:
            line = msgspec.json.decode(document, type=dict)  # Its errors tell the gateway that the reply is broken.
            reply.text(line.get("text", ""))
            if used := line.get("used"):
                reply.usage, reply.finish = Usage(input=used[0], output=used[1]), "stop"
            return "text" in line

        return take


def register(plugin: Plugin) -> None:
    plugin.provider("lines", Lines)
