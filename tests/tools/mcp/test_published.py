"""Real servers, as their registries have them."""

import asyncio
import contextlib

import pytest

from tests.harness import until
from tests.tools.mcp.probes import failure, names, note, result
from tests.tools.mcp.published import everything, time_server


async def test_the_python_time_server(serve):
    site = await serve(time_server())
    assert await names(site.admin) == {"mcp_time_get_current_time", "mcp_time_convert_time"}
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "T21:00:00+09:00" in str(await result(site.admin, "mcp_time_convert_time", **zones))
    assert "Mars" in await failure(site.admin, "mcp_time_get_current_time", timezone="Mars/Olympus")


class Relayed:
    """The server takes no host to listen on, but it does take a Unix socket. This joins a loopback port to that."""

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


@pytest.mark.parametrize(("mode", "path"), [("stdio", None), ("streamableHttp", "mcp"), ("sse", "sse")])
async def test_the_everything_server(serve, resources, tmp_path_factory, mode, path):
    entry = everything()
    if path:
        await (server := Relayed(mode, tmp_path_factory.mktemp("node"))).start()
        resources.push_async_callback(server.stop)
        listener = await resources.enter_async_context(await asyncio.start_server(server.relay, "127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/{path}"
        entry = {"id": "all", "transport": "sse" if path == "sse" else "http", "url": url}
    site = await serve(entry)
    us = site.admin
    assert await result(us, "mcp_all_echo", message="你好") == "Echo: 你好"
    assert "`a`" in (await us.call("mcp_all_get-sum", {"a": "one", "b": 2})).error(400)["message"]
    assert "temperature" in await result(us, "mcp_all_get-structured-content", location="Chicago")
    assert (await result(us, "mcp_all_get-tiny-image"))["files"][0]["path"].endswith(".png")
    listed = await result(us, "mcp_all_list_resources")
    assert listed["templates"] and "#" in await result(us, "mcp_all_read_resource", uri=listed["resources"][0]["uri"])
    assert "args-prompt" in [prompt["name"] for prompt in (await result(us, "mcp_all_list_prompts"))["prompts"]]
    filled = await result(us, "mcp_all_get_prompt", name="args-prompt", arguments={"city": "Oslo"})
    assert "Oslo" in filled["messages"][0]["content"]
    assert (await note(site, "all")).startswith("connected")
    if path:
        await server.stop()
        await server.start()
        assert "is 5" in await result(us, "mcp_all_get-sum", a=2, b=3)
