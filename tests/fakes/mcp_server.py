"""An MCP server that can misbehave, on the standard library. As a program it speaks stdio.

Its one argument is JSON: the keywords of `Peer`.
"""

import base64
import json
import os
import signal
import sys
import time
from pathlib import Path

PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
ENCODED = base64.b64encode(PICTURE).decode()
_USUAL = ("echo", "answer", "environment", "read", "grow", "die", "hang", "sleep", "large")


class Cut(Exception):
    """The server ends in mid-call."""


def tool(name, **fields):
    return {"name": name, "description": f"The tool {name}.", "inputSchema": {"type": "object"}} | fields


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


class Peer:
    def __init__(self, tools=None, library=False, tally=None, page=4, endless=False, stubborn=False, delay=0, era=""):
        """In the `era` "old" it ends unless it is greeted first; in "new" it has only the protocol of 2026."""
        usual = [*map(tool, _USUAL), tool("die_once", annotations={"idempotentHint": True})]
        self.tools = usual if tools is None else tools
        self.library, self.tally, self.page, self.endless = library, tally, page, endless
        self.stubborn, self.delay, self.era = stubborn, delay, era
        self.calls, self.methods = [], []

    def handle(self, message):
        """The messages that it sends in return."""
        method, params = message.get("method"), message.get("params") or {}
        self.methods.append(method)
        if "id" not in message:
            return []
        if self.era == "old" and self.methods[0] != "initialize":
            raise Cut
        self.told = []
        if self.era == "new":
            method = {"initialize": "gone", "server/discover": "discover"}.get(method, method)
        try:
            result = getattr(self, method.replace("/", "_"))(params)
        except (AttributeError, KeyError) as error:
            code = -32601 if isinstance(error, AttributeError) else -32602
            return [{"jsonrpc": "2.0", "id": message["id"], "error": {"code": code, "message": f"unknown: {error}"}}]
        if result and self.era == "new":
            result |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        return [] if result is None else [*self.told, {"jsonrpc": "2.0", "id": message["id"], "result": result}]

    def initialize(self, params):
        capabilities = {"tools": {"listChanged": True}, "resources": {}, "prompts": {}}
        info = {"name": "fake", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": info}

    def discover(self, params):
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}

    def tools_list(self, params):
        start = int(params.get("cursor") or 0)
        end = start + self.page
        more = {"nextCursor": str(start if self.endless else end)} if end < len(self.tools) else {}
        return {"tools": self.tools[start:end]} | more

    def resources_list(self, params):
        if not self.library:
            return {"resources": []}
        if params.get("cursor"):
            return {"resources": [{"uri": "doc://logo", "name": "logo", "icons": [{"src": f"data:,{ENCODED}"}]}]}
        return {"resources": [{"uri": "doc://rules", "name": "rules"}], "nextCursor": "2"}

    def resources_read(self, params):
        known = {"doc://rules": {"text": "Be kind."}, "doc://logo": {"blob": ENCODED, "mimeType": "image/png"}}
        return {"contents": [{"uri": params["uri"]} | known[params["uri"]]]}

    def prompts_list(self, params):
        return {"prompts": [{"name": "count", "arguments": [{"name": "to", "required": True}]}] * self.library}

    def prompts_get(self, params):
        return {"messages": [{"role": "user", "content": text("Count to " + params["arguments"]["to"])["content"][0]}]}

    def tools_call(self, params):
        name, arguments = params["name"], params.get("arguments", {})
        self.calls.append(name)
        if self.tally:
            with Path(self.tally).open("a") as file:
                file.write(f"{name}\n")
            self.calls = Path(self.tally).read_text().split()
        if name == "die" or (name == "die_once" and self.calls.count(name) == 1):
            raise Cut
        if name == "hang":
            return None
        if name == "sleep":
            time.sleep(arguments["seconds"])
        if name == "grow":
            self.tools.append(tool("new"))
            self.told += [{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}] * arguments["tell"]
        if name == "read":
            try:
                return text(Path(arguments["path"]).read_text())
            except OSError as error:
                return text(error.strerror) | {"isError": True}
        if name == "environment":
            return {"content": [], "structuredContent": dict(os.environ)}
        if name == "answer" and "json" in arguments:
            return json.loads(arguments["json"])
        if name == "large":
            return text("x" * arguments["size"])
        return arguments if name == "answer" else text({"tool": name, "arguments": arguments})


def main():
    peer = Peer(**json.loads(sys.argv[1]))
    if peer.stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print("A banner, which is no message.", flush=True)
    time.sleep(peer.delay)
    for line in sys.stdin:
        try:
            for message in peer.handle(json.loads(line)):
                print(json.dumps(message), flush=True)
        except Cut:
            print("out of cheese", file=sys.stderr)
            sys.exit(3)
    if peer.stubborn:
        time.sleep(120)


def program(id="docs", **options):
    """An entry for `mcp_servers`."""
    return {"id": id, "command": sys.executable, "args": ["-S", "-I", __file__, json.dumps(options)]}


if __name__ == "__main__":
    main()
