import pytest

from hermes_gw.tools.mcp import stdio
from tests.fakes.mcp_http import HttpPeer
from tests.fakes.mcp_server import program


@pytest.fixture(autouse=True)
def brief_goodbyes(monkeypatch):
    monkeypatch.setattr(stdio, "_SECONDS_PER_STEP", 0.4)


@pytest.fixture
async def new_peer(resources):
    async def start(**options):
        peer = await HttpPeer(**options).start()
        resources.push_async_callback(peer.stop)
        return peer

    return start


@pytest.fixture
async def peer(new_peer):
    return await new_peer()


@pytest.fixture
def serve(start):
    """`await serve(entry, ...)` gives a gateway with these servers, whose agent has every MCP tool."""

    def run(*servers, **sections):
        return start(mcp_servers=servers, **{"agents": [{"name": "default", "tools": ["mcp_*"]}]} | sections)

    return run


@pytest.fixture(params=["stdio", "streamable_http", "sse"])
def over_each(request, new_peer):
    """`await over_each(**options)` gives the entry of a fake server, on each transport in turn."""

    async def entry(**options):
        return program(**options) if request.param == "stdio" else (await new_peer(**options)).entry(request.param)

    return entry
