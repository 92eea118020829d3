"""The fake MCP server on loopback: streamable HTTP at /mcp, and the older SSE transport at /sse."""

import asyncio
import json
import uuid

from aiohttp import web

from tests.fakes.mcp_server import Cut, Peer


class HttpPeer(Peer):
    def __init__(self, port=0, ssl=None, **options):
        super().__init__(**options)
        self.port, self._ssl = port, ssl
        self.requests, self.sessions = [], {}
        self.unknown_session = 404
        self.frozen = False
        self.instead = None
        """A function from a request to the response that takes the usual one's place, or to None."""
        self._runner = None

    async def start(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._ssl).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def stop(self):
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()
        self.sessions.clear()

    def entry(self, transport="streamable_http", **settings):
        url = f"http{'s' * bool(self._ssl)}://127.0.0.1:{self.port}/{'sse' if transport == 'sse' else 'mcp'}"
        return {"id": "docs", "transport": transport, "url": url} | settings

    async def _handle(self, request):
        self.requests.append(request)
        if self.frozen:
            await asyncio.Future()
        if self.instead and (response := self.instead(request)) is not None:
            return response
        id = request.query.get("session") or request.headers.get("Mcp-Session-Id")
        if request.path == "/sse" and request.method == "GET":
            self.sessions[id := uuid.uuid4().hex] = asyncio.Queue()
            return await self._stream(request, id, f"event: endpoint\ndata: /messages?session={id}\n\n")
        if request.path not in ("/mcp", "/messages"):
            return web.Response(status=404)
        message = await request.json() if request.method == "POST" else {}
        if not id and message.get("method") == "initialize":
            self.sessions[id := uuid.uuid4().hex] = asyncio.Queue()
        if id not in self.sessions:
            return web.Response(status=self.unknown_session if id else 400)
        if request.method == "GET":
            return await self._stream(request, id, ": open\n\n")
        if request.method == "DELETE":
            del self.sessions[id]
            return web.Response()
        try:
            replies = self.handle(message)
        except Cut:
            request.transport.abort()
            return web.Response()
        direct = request.path == "/mcp" and "id" in message
        if direct and not replies:
            await asyncio.Future()
        for reply in replies[:-1] if direct else replies:
            self.sessions[id].put_nowait(reply)
        return web.json_response(replies[-1], headers={"Mcp-Session-Id": id}) if direct else web.Response(status=202)

    async def _stream(self, request, id, first):
        response, queue = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), self.sessions[id]
        await response.prepare(request)
        await response.write(first.encode())
        while True:
            await response.write(f"event: message\ndata: {json.dumps(await queue.get())}\n\n".encode())
