"""The two published servers that `install.sh` installs, as entries for `mcp_servers`."""

import shutil
from pathlib import Path

from tests.models.local.needs import lacking

FOLDER = Path(__file__).parents[3] / "build" / "mcp-servers"


def _installed(path):
    if not (FOLDER / path).exists():
        lacking("needs the published MCP servers: sh tests/tools/mcp/install.sh")
    return str(FOLDER / path)


def time_server():
    return {"id": "time", "command": _installed("python/bin/mcp-server-time"), "start_wait": "60s"}


def everything():
    script = _installed("node/node_modules/@modelcontextprotocol/server-everything/dist/index.js")
    node = shutil.which("node") or lacking("needs Node")
    return {"id": "all", "command": node, "args": [script], "start_wait": "60s"}
