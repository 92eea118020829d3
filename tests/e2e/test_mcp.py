"""MCP in both directions, through the executable."""

import asyncio
import json
import signal
from types import SimpleNamespace

import pytest

from tests.e2e.gateway import run
from tests.fakes.mcp_client import official_client
from tests.fakes.mcp_http import HttpPeer
from tests.fakes.mcp_server import program
from tests.fakes.model import Say
from tests.harness import Caller, new_http
from tests.models.local.processes import gone, until
from tests.tools.mcp.probes import failure, has_the_sdk, names, note, result
from tests.tools.mcp.published import Relayed, everything, time_server


@pytest.mark.parametrize("libraries", [None, "/opt/own/lib"])
async def test_a_stdio_server_gets_the_host_s_loader_path_and_dies_with_the_executable(launch, libraries):
    environment = {"MAIN_KEY": "the gateway's"} | ({"LD_LIBRARY_PATH": libraries} if libraries else {})
    gateway = await launch(config={"mcp_servers": [program(stubborn=True)]}, environment=environment)
    seen = (await gateway.call("POST", "/api/tools/mcp_docs_environment/call"))["result"]
    assert seen.get("LD_LIBRARY_PATH") == libraries
    assert set(seen) <= {"PATH", "HOME", "TMPDIR", "LC_CTYPE", "LD_LIBRARY_PATH"}
    key = {"arguments": {"path": str(gateway.data_dir / "admin.key")}}
    assert not (await gateway.call("POST", "/api/tools/mcp_docs_read/call", key))["ok"]
    assert "status 3" in (await gateway.call("POST", "/api/tools/mcp_docs_die/call"))["error"]
    assert (await gateway.call("POST", "/api/tools/mcp_docs_echo/call"))["ok"]
    family = gateway.family
    await gateway.stop(signal.SIGKILL)
    await until(lambda: all(map(gone, family)))


async def test_a_model_and_the_official_client_use_servers_of_every_transport(launch, model, resources):
    peer = await HttpPeer().start()
    resources.push_async_callback(peer.stop)
    servers = [time_server(), everything(), peer.entry(id="web"), peer.entry("sse", id="old")]
    gateway = await launch(config={"models": [{"name": "main", "url": model.url}], "mcp_servers": servers})
    model.script(Say(calls=[("mcp_time_get_current_time", {"timezone": "Asia/Tokyo"})]), Say("It is late."))
    assert (await gateway.chat("What time is it?"))["reply"] == "It is late."
    assert "+09:00" in model.requests[1]["messages"][-1]["content"]
    for mode in ("auto", "legacy"):
        async with official_client(gateway.url, gateway.key, mode) as client:
            assert {"run_code", "mcp_all_echo"} <= {tool.name for tool in (await client.list_tools()).tools}
            assert "is 5" in (await client.call_tool("mcp_all_get-sum", {"a": 2, "b": 3})).content[0].text
            image = (await client.call_tool("mcp_all_get-tiny-image")).structured_content["files"][0]
            assert image["path"].endswith(".png")
            for name in ("mcp_web_echo", "mcp_old_echo"):
                assert not (await client.call_tool(name)).is_error
    family = gateway.family
    assert await gateway.stop() == 0
    await until(lambda: all(map(gone, family)))
    assert peer.calls == ["echo"] * 4 and '"level":"error"' not in gateway.output


async def test_the_sdk_is_loaded_by_the_first_request_to_mcp(launch):
    gateway = await launch()
    await gateway.call("GET", "/api/tools")
    assert not has_the_sdk(gateway.family[1])
    async with official_client(gateway.url, gateway.key) as client:
        ran = await client.call_tool("run_code", {"language": "python", "code": "print(6 * 7)"})
    assert ran.structured_content["stdout"] == "42\n" and has_the_sdk(gateway.family[1])


async def test_commands_call_and_list_a_server_s_tools_with_no_gateway_running(executable, tmp_path):
    (config := tmp_path / "config.yaml").write_text(json.dumps({"mcp_servers": [program()]}))
    place = ("--config", config, "--data-dir", tmp_path / "data")
    assert json.loads(json.loads(await run(executable, "tools", "call", "mcp_docs_echo", *place)))["tool"] == "echo"
    assert len(json.loads(await run(executable, "tools", "list", "--tag", "docs", "--json", *place))["items"]) == 10


@pytest.fixture
def serve(launch, resources):
    async def start(server):
        gateway = await launch(config={"mcp_servers": [server]})
        site = SimpleNamespace(url=gateway.url, http=await resources.enter_async_context(new_http()))
        site.admin = Caller(site, gateway.key)
        return site

    return start


async def test_the_python_time_server(serve):
    site = await serve(time_server())
    assert await names(site.admin) == {"mcp_time_get_current_time", "mcp_time_convert_time"}
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "T21:00:00+09:00" in str(await result(site.admin, "mcp_time_convert_time", **zones))
    assert "Mars" in await failure(site.admin, "mcp_time_get_current_time", timezone="Mars/Olympus")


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
