"""What a server offers, and what comes back from it."""

import asyncio
import json
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermes_gw.tools.mcp.catalog import local_name
from tests.fakes import mcp_sdk
from tests.fakes.mcp_server import ENCODED, PICTURE, program, text, tool
from tests.fakes.model import Say
from tests.tools.mcp.probes import eventually, failure, names, note, result

IMAGE = {"type": "image", "data": ENCODED, "mimeType": "image/png"}


async def test_every_page_of_tools_is_listed_called_and_followed(serve, over_each):
    site = await serve(await over_each())
    listed = await names(site.admin)
    assert len(listed) == 10 and "mcp_docs_die_once" in listed
    arguments = {"text": "你好\n\u2028", "nothing": None}
    assert json.loads(await result(site.admin, "mcp_docs_echo", **arguments))["arguments"] == arguments
    await result(site.admin, "mcp_docs_grow", tell=True)
    await eventually(lambda: names(site.admin), lambda now: now == listed | {"mcp_docs_new"})
    assert await note(site) == "connected, 11 tools"


async def test_a_server_of_the_newest_protocol_is_asked_to_tell_of_changes(serve, resources, unused_tcp_port):
    server = await asyncio.create_subprocess_exec(sys.executable, mcp_sdk.__file__, str(unused_tcp_port))
    resources.push_async_callback(server.wait)
    resources.callback(server.kill)
    site = await serve({"id": "docs", "url": f"http://127.0.0.1:{unused_tcp_port}/mcp"})
    assert await eventually(lambda: names(site.admin), bool) == {"mcp_docs_grow"}
    await asyncio.sleep(0.3)  # Past the listing that follows the subscription, which would find the change too.
    assert await result(site.admin, "mcp_docs_grow") == {"result": "2026-07-28"}
    await eventually(lambda: names(site.admin), lambda now: "mcp_docs_new" in now)


async def test_programs_that_know_only_the_oldest_or_the_newest_greeting_work(serve):
    site = await serve(program("old", era="old"), program("new", era="new"))
    for era in ("old", "new"):
        assert await result(site.admin, f"mcp_{era}_large", size=2) == "xx"


async def test_an_answer_that_cannot_be_used_fails_its_call_alone(serve):
    site = await serve(program(tools=[tool("answer"), tool("half", description="\ud83d")]))
    for answer, cause in [
        (json.dumps(text("half a pair \ud83d")), "MCP|not JSON"),
        ('{"content": [], "structuredContent": ' + '{"a":' * 100 + "1" + "}" * 101, "nested"),
        ('{"content": [], "structuredContent": ' + '{"a":' * 500 + "1" + "}" * 501, "MCP|nested"),
    ]:
        assert re.search(cause, await failure(site.admin, "mcp_docs_answer", json=answer))
    assert await note(site) == "connected, 1 tool; left out 1: 'half': it holds text that is not Unicode"


async def test_a_silent_change_is_found_by_interval_and_an_unchanged_list_changes_nothing(serve, peer):
    site = await serve(peer.entry(sync_interval="10ms"))
    await names(site.admin)
    before, listings = site.gateway.toolbox.registry.all(), peer.methods.count("prompts/list")
    peer.tools.reverse()
    peer.page = 100
    await eventually(lambda: names(site.admin), lambda _: peer.methods.count("prompts/list") > listings + 1)
    assert site.gateway.toolbox.registry.all() == before
    peer.tools = [tool("other")]
    await eventually(lambda: names(site.admin), lambda now: now == {"mcp_docs_other"})


async def test_odd_names_and_schemas_reach_a_provider_and_only_the_hopeless_are_left_out(serve, new_peer, model):
    def with_schema(name, **properties):
        return tool(name, inputSchema={"type": "object", "properties": properties})

    deep = {}
    for _ in range(40):
        deep = {"properties": {"a": deep}}
    good = [
        *map(tool, ("doc.read", "doc_read", "doc read", "x" * 90, "x" * 89 + "y", "搜索", "查找", "list_prompts")),
        with_schema("no_items", tags={"type": "array"}),
        with_schema("tuple", pair={"type": "array", "items": [{"type": "string"}]}),
        with_schema("draft4", n={"minimum": 0, "exclusiveMinimum": True}),
        with_schema("draft3", n={"type": "integer", "required": True, "description": None}),
        tool("nulls", inputSchema={"properties": None, "required": None}, outputSchema=5, annotations="none"),
        {"name": "bare"},
    ]
    bad = [
        with_schema("kind", n={"type": "wibble"}),
        with_schema("fetches", n={"$ref": "http://schemas.invalid/n.json"}),
        tool("deep", inputSchema=deep),
        tool("list", inputSchema={"type": "array"}),
        tool("task", execution={"taskSupport": "required"}),
        tool("doc_read"),
        "junk",
    ]
    peer = await new_peer(tools=[*good, *bad], library=True)
    site = await serve(peer.entry())
    await site.admin.chat("hi")
    offered = {one["function"]["name"]: one["function"] for one in model.requests[0]["tools"]}
    assert len(offered) == len(good) + 4 and all(re.fullmatch(r"[\w-]{1,64}", name, re.A) for name in offered)
    assert offered["mcp_docs_no_items"]["parameters"]["properties"]["tags"] == {"type": "array", "items": {}}
    for one in good:
        assert json.loads(await result(site.admin, local_name("docs", one["name"])))["tool"] == one["name"]
    assert local_name("docs", "doc_read") == "mcp_docs_doc_read"
    assert (await site.admin.get("/api/tools", tag="doc.read")).ok["items"][0]["name"].startswith("mcp_docs_doc_read_")
    assert "`n`" in (await site.admin.call("mcp_docs_draft4", {"n": 0})).error(400)["message"]
    assert re.findall(r"[:;] ('\w+'|None): ", await note(site)) == [repr(one["name"]) for one in bad[:-1]] + ["None"]
    assert len(await site.log("mcp_tool_left_out")) == len(bad)


@given(st.sets(st.text(min_size=1, max_size=4) | st.text("a._ ", min_size=1, max_size=90), max_size=30))
def test_names_fit_every_provider_and_differ(originals):
    made = {local_name("s" * 32, name) for name in originals}
    assert len(made) == len(originals) and all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in made)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"endless": True}, "no last page"), ({"tools": [tool(f"t{n}") for n in range(1001)], "page": 600}, "1,000")],
)
async def test_a_list_without_end_is_refused(serve, new_peer, options, cause):
    site = await serve((await new_peer(**options)).entry())
    assert cause in await note(site) and await names(site.admin) == set()


async def test_resources_and_prompts_are_tools_of_the_servers_that_have_some(serve, new_peer):
    site = await serve((await new_peer(tools=[], library=True)).entry(), (await new_peer(tools=[])).entry(id="bare"))
    call = site.admin
    assert await names(call) == {
        f"mcp_docs_{name}" for name in ("list_resources", "read_resource", "list_prompts", "get_prompt")
    }
    first = await result(call, "mcp_docs_list_resources")
    assert first == {"resources": [{"uri": "doc://rules", "name": "rules"}], "next_cursor": "2"}
    assert await result(call, "mcp_docs_list_resources", cursor="2") == {
        "resources": [{"uri": "doc://logo", "name": "logo"}]
    }
    assert await result(call, "mcp_docs_read_resource", uri="doc://rules") == "Be kind."
    assert (await result(call, "mcp_docs_read_resource", uri="doc://logo"))["files"][0]["size"] == len(PICTURE)
    assert "doc://none" in await failure(call, "mcp_docs_read_resource", uri="doc://none")
    assert (await result(call, "mcp_docs_list_prompts"))["prompts"][0]["arguments"][0]["name"] == "to"
    filled = await result(call, "mcp_docs_get_prompt", name="count", arguments={"to": 3})
    assert filled == {"messages": [{"role": "user", "content": "Count to 3"}]}


async def test_an_image_goes_to_the_workspace_and_not_to_the_model(serve, new_peer, model):
    peer = await new_peer(tools=[tool("draw")])
    peer.tools_call = lambda _: {"content": [*text("A cat.")["content"], IMAGE], "structuredContent": {"all": [IMAGE]}}
    model.script(Say(calls=[("mcp_docs_draw", {})]), Say("Done."))
    site = await serve(peer.entry())
    id = (await site.admin.chat("draw"))["session_id"]
    told = json.loads(model.requests[1]["messages"][-1]["content"])
    assert told["text"] == "A cat." and ENCODED[:40] not in json.dumps(model.requests)
    path = told["files"][0]["path"]
    assert re.fullmatch(r"mcp/docs/\w+\.png", path)
    async with site.admin.open("GET", f"/api/sessions/{id}/files/{path}") as download:
        assert await download.read() == PICTURE


async def test_the_shapes_of_results(serve, peer):
    site = await serve(peer.entry())
    link, page = {"uri": "doc://a", "name": "a"}, {"uri": "doc://b", "text": "B"}
    for answer, expected in [
        ({"content": []}, ""),
        ({"content": text("a")["content"] + text("b")["content"]}, "a\nb"),
        (text({"n": None}) | {"structuredContent": {"n": None}}, {"n": None}),
        (text("5") | {"structuredContent": {"result": 5}}, {"result": 5}),
        (text("Mind the unit.") | {"structuredContent": {"n": 5}}, {"text": "Mind the unit.", "data": {"n": 5}}),
        (
            {"content": [{"type": "resource_link"} | link, {"type": "resource", "resource": page}]},
            {"links": [link], "resources": [page]},
        ),
    ]:
        assert await result(site.admin, "mcp_docs_answer", **answer) == expected
    blob = {"uri": "file:///../../x", "blob": "_-8\n", "mimeType": "../x"}
    saved = await result(site.admin, "mcp_docs_answer", content=[{"type": "resource", "resource": blob}])
    assert re.fullmatch(r"mcp/docs/\w+\.bin", saved["files"][0]["path"]) and saved["files"][0]["size"] == 2
    for answer, cause in [
        (text("No such city.") | {"isError": True}, "No such city."),
        ({"content": [IMAGE | {"data": "not base64!"}]}, "base64"),
        ({"content": "text"}, "not valid MCP at `content`"),
    ]:
        assert cause in await failure(site.admin, "mcp_docs_answer", **answer)
    assert peer.methods.count("initialize") == 1


async def test_a_message_may_be_large_up_to_its_limit(serve, over_each):
    site = await serve(await over_each() | {"max_message": "2MB"})
    assert len(await result(site.admin, "mcp_docs_large", size=1_500_000)) == 1_500_000
    assert "larger than `max_message`, 2MB" in await failure(site.admin, "mcp_docs_large", size=2_500_000)
    assert await result(site.admin, "mcp_docs_large", size=1) == "x"


async def test_tools_need_the_permission_that_their_server_names(serve):
    roles = {"plain": {"permissions": ["code"]}, "hr": {"permissions": ["people"]}}
    one = [tool("echo")]
    site = await serve(program(tools=one), program("staff", tools=one) | {"permissions": ["people"]}, roles=roles)
    for role, allowed in (("plain", set()), ("user", {"mcp_docs_echo"}), ("hr", {"mcp_staff_echo"})):
        caller = await site.user(role, role=role)
        assert await names(caller) == allowed
        for name in ("mcp_docs_echo", "mcp_staff_echo"):
            assert (await caller.call(name)).status == (200 if name in allowed else 403)
