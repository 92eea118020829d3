import base64
import json

import pytest
from openai.types import ImageGenerateParams, ImagesResponse

from tests.tools.builtin.rig import PNG, reply

INLINE = {"created": 1, "data": [{"b64_json": base64.b64encode(PNG).decode()}]}
GENERATIONS = "/v1/images/generations"


@pytest.mark.parametrize("ending", ["", "/", "/search"])
async def test_search_gives_the_first_hits_in_brief(rig, far, ending):
    rig.configure(search={"url": f"{far.url}/searx{ending}", "max_results": 2, "parameters": {"language": "de"}})
    hits = [
        {
            "url": "https://a.test",
            "title": "A",
            "content": "x" * 999,
            "publishedDate": "2024-05-01T00:00:00",
            "score": 1,
        },
        {"url": "https://b.test", "title": "B", "content": None, "publishedDate": None},
        {"url": "https://c.test", "title": "C"},
    ]
    far.routes["/searx/search"] = {"results": hits, "answers": ["4", {"answer": "four"}], "infoboxes": []}
    assert await rig.call("web_search", query="a&format=html #b") == {
        "answers": ["4", "four"],
        "results": [
            {"title": "A", "url": "https://a.test", "snippet": "x" * 400, "date": "2024-05-01"},
            {"title": "B", "url": "https://b.test", "snippet": ""},
        ],
    }
    assert list(far.seen[0].query.items()) == [("language", "de"), ("q", "a&format=html #b"), ("format", "json")]


async def test_a_word_of_the_query_is_no_command_to_the_engine(rig, far):
    rig.configure(search={"url": far.url})
    far.routes["/search"] = {"results": []}
    assert await rig.call("web_search", query="!!g css :is site:a.test <3") == {"results": []}
    assert far.seen[0].query["q"] == '"!!g" css ":is" site:a.test "<3"'


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply(403), "search.formats"),
        (reply(429, text="slow down, token-of-mine"), "status 429. slow down, [redacted]"),
        (reply(text="<html>"), "SearXNG's JSON format"),
        ({"results": [], "unresponsive_engines": [["google", "CAPTCHA"]]}, "google: CAPTCHA"),
    ],
)
async def test_a_failed_search_is_not_an_empty_one(rig, far, answer, cause):
    rig.configure(search={"url": far.url, "headers": {"Authorization": "Token token-of-mine"}})
    far.routes["/search"] = answer
    assert cause in await rig.error("web_search", query="x")


@pytest.mark.parametrize(("model", "more"), [("gpt-image-1", {}), ("flux", {"response_format": "b64_json"})])
async def test_an_image_becomes_a_file(rig, far, model, more):
    rig.configure(image={"url": f"{far.url}/v1", "model": model, "api_key": "k", "parameters": {"size": "512x512"}})
    far.routes[GENERATIONS] = ImagesResponse.model_validate(INLINE).model_dump()
    result = await rig.call("generate_image", prompt="a cat")
    assert list(result) == ["path"] and result["path"].endswith(".png")
    assert (rig.folder / result["path"]).read_bytes() == PNG
    sent = json.loads(far.seen[0].body)
    assert sent == {"model": model, "prompt": "a cat", "size": "512x512"} | more
    assert sent.keys() <= ImageGenerateParams.__args__[0].__annotations__.keys()
    assert far.seen[0].headers["Authorization"] == "Bearer k"


async def test_a_link_to_the_image_is_followed_to_a_listed_host_without_the_key(rig, far, other):
    image = {"url": f"{far.url}/v1", "api_key": "k"}
    far.routes[GENERATIONS] = {"data": [{"url": f"{other.url}/i?sig=a%2Fb%3D"}]}
    other.routes["/i"] = reply(body=PNG)
    rig.configure(image=image)
    assert "tools.allowed_hosts" in await rig.error("generate_image", prompt="x") and other.seen == []
    rig.configure(image=image, allowed_hosts=[other.host])
    assert (rig.folder / (await rig.call("generate_image", prompt="x"))["path"]).read_bytes() == PNG
    assert other.seen[0].target == "/i?sig=a%2Fb%3D" and "Authorization" not in other.seen[0].headers


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply(401, text="Incorrect key: key-of-mine"), "status 401. Incorrect key: [redacted]"),
        ({"data": []}, "no image"),
        ({"images": []}, "OpenAI's images format"),
        ({"data": [{"b64_json": "PGh0bWw+"}]}, "not a PNG"),
        ({"data": [{"b64_json": "a"}]}, "base64"),
    ],
)
async def test_a_failed_image_leaves_no_file(rig, far, answer, cause):
    rig.configure(image={"url": f"{far.url}/v1", "api_key": "key-of-mine"})
    far.routes[GENERATIONS] = answer
    assert cause in await rig.error("generate_image", prompt="x") and not list(rig.folder.iterdir())
