"""Every built-in tool and every type of custom tool, once, through the executable."""

import base64

from tests.tools.builtin.rig import PNG, Far

CUSTOM = [
    {"name": "double", "type": "python_script", "script": "def execute(arguments): return 2 * arguments['n']"},
    {"name": "say", "type": "shell", "command": "printf %s {{text}}"},
]


async def test_every_tool(launch, resources, model):
    far = await Far().start(resources)
    far.routes |= {
        "/search": {"results": [{"url": "https://a.test", "title": "A", "content": "about a"}]},
        "/images/generations": {"data": [{"b64_json": base64.b64encode(PNG).decode()}]},
        "/items/a b": {"items": [{"name": "one"}, {"name": "two"}]},
    }
    api = {"name": "names", "type": "http_api", "url": far.url + "/items/{{id}}"}
    config = {
        "models": [{"name": "main", "url": model.url}],
        "tools": {"allowed_hosts": [far.host], "search": {"url": far.url}, "image": {"url": far.url}},
        "custom_tools": [*CUSTOM, api | {"response": "$.items[?match(@.name, 't.*')].name"}],
    }
    gateway = await launch(config=config)
    session = (await gateway.call("POST", "/api/sessions", {}, status=201))["id"]

    async def call(tool, **arguments):
        answer = await gateway.call("POST", f"/api/tools/{tool}/call", {"arguments": arguments, "session_id": session})
        return answer["result"] if answer["ok"] else answer["error"]

    table = "Umsatz\n\nTag;Betrag\n17.01.2024;1.234,50\n\n03.02.2024;0,25\nSumme;1.234,75\n"
    assert await call("write_file", path="a.txt", text=table) == {"path": "a.txt", "size": len(table)}
    code = "open('a.csv', 'w', encoding='utf-16').write(open('a.txt').read()); print(6 * 7)"
    assert await call("run_code", language="python", code=code) == {"stdout": "42\n", "stderr": "", "exit_code": 0}
    assert await call("read_file", path="a.csv") == {"text": table}
    result = await call("analyze_data", path="a.csv", sql="SELECT max(Tag), sum(Betrag) FROM data")
    assert result["rows"] == [["2024-02-03", 1234.75]]

    code = f"ln -s {gateway.data_dir}/admin.key link && echo made"
    assert (await call("run_code", language="shell", code=code))["stdout"] == "made\n"
    assert (await call("read_file", path="link")).startswith("Cannot read 'link'")

    assert (await call("http_request", method="GET", url=far.url))["body"] == '{"ok": true}'
    assert (await call("web_search", query="a"))["results"][0]["snippet"] == "about a"
    image = await call("generate_image", prompt="a cat")
    assert [file["path"] for file in (await call("list_files"))["files"]] == ["a.csv", "a.txt", image["path"]]

    assert await call("double", n=21) == 42
    assert (await call("say", text="$(id); *"))["stdout"] == "$(id); *"
    assert await call("names", id="a b") == ["two"]
