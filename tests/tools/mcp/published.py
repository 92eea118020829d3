"""The two published servers that `install.sh` installs, as entries for `mcp_servers`."""

import asyncio
import contextlib
import shutil
from pathlib import Path

from tests.harness import until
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


class Relayed:
    """`everything` over HTTP takes no host to listen on, but a Unix socket. This joins a loopback port to that."""

    def __init__(self, mode, folder):
        # It expects a global that Node 18 lacks.
        crypto = "data:text/javascript,import c from 'node:crypto'; globalThis.crypto ||= c.webcrypto"
        self._command = [everything()["command"], "--import", crypto, *everything()["args"], mode]
        self._socket = folder / "s"
        self._process = None

    async def start(self):
        self._socket.unlink(missing_ok=True)
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.DEVNULL)
        self._process = await asyncio.create_subprocess_exec(*self._command, env={"PORT": str(self._socket)}, **quiet)
        await until(self._socket.exists)

    async def stop(self):
        self._process.kill()
        await self._process.wait()

    async def relay(self, reader, writer):
        async def copy(source, target):
            with contextlib.closing(target), contextlib.suppress(ConnectionError):
                while piece := await source.read(65536):
                    target.write(piece)

        with contextlib.closing(writer), contextlib.suppress(OSError):
            inner_reader, inner_writer = await asyncio.open_unix_connection(self._socket)
            await asyncio.gather(copy(reader, inner_writer), copy(inner_reader, writer))
