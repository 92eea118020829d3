import json
from urllib.parse import parse_qsl, unquote
from xml.etree import ElementTree

import pytest
from aiohttp import web
from hypothesis import assume, given
from hypothesis import strategies as st

from hermes_gw.config.reader import secrets_in
from hermes_gw.core.errors import ConfigError
from hermes_gw.core.tools import ToolError
from hermes_gw.tools.custom.catalog import check_storable
from hermes_gw.tools.custom.requests import RequestTemplate
from hermes_gw.tools.custom.settings import HttpApi
from tests.tools.builtin.rig import redirect, reply

HOSTILE = "a/b?c=d&e#f %2F+\"'</x>{{secrets.key}}@é"


async def test_a_value_is_data_in_every_position(rig, far):
    rig.configure(secrets={"key": "key-of-mine"})
    rig.define(
        type="http_api",
        method="POST",
        url=far.url + "/a b/{{x}}/end?one={{x}}&fixed=%26",
        query={"two": "<{{x}}>", "ids": "{{ids}}", "flag": "{{flag}}", "absent": "{{absent}}"},
        headers={"X-Note": "note {{x}}", "X-Absent": "{{absent}}"},
        body={"text": "say {{x}}", "ids": "{{ids}}", "nested": [{"flag": "{{flag}}"}], "absent": "{{absent}}", "n": 1},
    )
    assert await rig.call("it", x=HOSTILE, ids=[1, 2], flag=False) == {"ok": True}
    [seen] = far.seen
    assert [unquote(part) for part in seen.target.partition("?")[0].split("/")] == ["", "a b", HOSTILE, "end"]
    query = [("one", HOSTILE), ("fixed", "&"), ("two", f"<{HOSTILE}>"), ("ids", "1"), ("ids", "2"), ("flag", "false")]
    assert list(seen.query.items()) == query
    assert seen.headers["X-Note"] == f"note {HOSTILE}" and "X-Absent" not in seen.headers
    assert json.loads(seen.body) == {"text": f"say {HOSTILE}", "ids": [1, 2], "nested": [{"flag": False}], "n": 1}


@given(st.text(st.characters(codec="utf-8") | st.sampled_from("./\\%?#&=@:")))
def test_no_text_changes_the_shape_of_a_url(text):
    template = RequestTemplate(HttpApi(name="it", url="https://a.test/v1/{{x}}/end?q={{x}}"))
    try:
        url = template.request({"x": text}).url
    except ToolError:
        assert not text or "." in text
        assume(False)
    assert (url.host, url.fragment, [unquote(part) for part in url.raw_parts]) == (
        "a.test",
        "",
        ["/", "v1", text, "end"],
    )
    assert parse_qsl(url.raw_query_string) == [("q", text)]


@pytest.mark.parametrize(
    ("kind", "body", "read"),
    [
        ("application/json", '{"q": "{{x}}"}', lambda text: json.loads(text)["q"]),
        ("application/json", "{{x}}", json.loads),
        ("application/x-www-form-urlencoded", {"q": "{{x}}"}, lambda text: dict(parse_qsl(text))["q"]),
        ("application/x-www-form-urlencoded", "a=1&q={{x}}", lambda text: dict(parse_qsl(text))["q"]),
        ("text/xml", "<x a='{{x}}'>{{x}}</x>", lambda text: ElementTree.fromstring(text).attrib["a"]),
        ("text/plain", "> {{x}}", lambda text: text[2:]),
    ],
)
async def test_a_body_is_encoded_for_its_type(rig, far, kind, body, read):
    rig.define(type="http_api", method="PUT", url=far.url, headers={"content-type": kind}, body=body)
    await rig.call("it", x=HOSTILE)
    assert read(far.seen[0].body.decode()) == HOSTILE and far.seen[0].headers.getall("Content-Type") == [kind]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"id": ".."}, "`..`"),
        ({"id": "a/../b"}, "`..`"),
        ({"id": ""}, "empty"),
        ({}, "`id` is needed"),
        ({"id": 1, "note": "a\r\nX-Admin: 1"}, "one line"),
    ],
)
async def test_a_value_that_cannot_stay_data_is_not_sent(rig, far, arguments, cause):
    rig.define(type="http_api", url=far.url + "/users/{{id}}", headers={"X-Note": "{{note}}"})
    assert cause in await rig.error("it", **arguments) and far.seen == []


async def test_the_reply_is_mapped(rig, far):
    far.routes |= {"/": {"items": [{"name": "a", "n": 1}, {"name": "b", "n": 5}]}, "/text": reply(text="plain")}
    paths = {"first": "$.items[0].name", "all": "$.items[*].name", "big": "$.items[?@.n > 2].n", "none": "$.nothing"}
    rig.define(type="http_api", url=far.url, response=paths)
    assert await rig.call("it") == {"first": "a", "all": ["a", "b"], "big": [5], "none": None}
    rig.define(type="http_api", url=far.url, response="$.items[1]")
    assert await rig.call("it") == {"name": "b", "n": 5}
    rig.define(type="http_api", url=f"{far.url}/text")
    assert await rig.call("it") == "plain"
    rig.define(type="http_api", url=f"{far.url}/text", response="$.a")
    assert "did not answer with JSON" in await rig.error("it")


@pytest.mark.parametrize("status", [200, 401])
async def test_a_secret_is_sent_and_never_comes_back(rig, far, status):
    async def echo(request):
        token = request.headers["Authorization"].split()[1]
        return web.json_response({"url": request.raw_path, "got": dict(request.headers), token: 1}, status=status)

    far.routes["/"] = echo
    rig.configure(secrets={"key": "named/SECRET+1"})
    headers = {"Authorization": "Token inline-SECRET", "X-Key": "{{secrets.key}}", "Accept": "application/json"}
    tool = rig.define(type="http_api", url=far.url + "?key={{secrets.key}}", headers=headers)
    shown = json.dumps(await (rig.call if status == 200 else rig.error)("it", secrets={"key": "mine"}))
    assert "SECRET" not in shown and "[redacted]" in shown and "application/json" in shown
    assert far.seen[0].headers["X-Key"] == far.seen[0].query["key"] == "named/SECRET+1"
    assert list(secrets_in(tool.definition)) == ["Token inline-SECRET"] and "SECRET" not in repr(tool.definition)


async def test_a_redirect_to_another_host_needs_the_list_and_loses_the_headers(rig, far, other):
    far.routes["/"] = redirect(other.url)
    definition = {"type": "http_api", "url": far.url, "headers": {"X-Key": "key-of-mine"}}
    rig.define(**definition)
    assert "not allowed" in await rig.error("it") and other.seen == []
    rig.configure(allowed_hosts=[other.host])
    rig.define(**definition)
    assert await rig.call("it") == {"ok": True} and "X-Key" not in other.seen[0].headers


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"url": "https://{{x}}.a.test/"}, "must be fixed"),
        ({"url": "https://a.test{{x}}"}, "must be fixed"),
        ({"url": "{{x}}"}, "must be fixed"),
        ({"url": "a.test/x"}, "`url` must be an address"),
        ({"url": "https://u:password@a.test"}, "may not hold a password"),
        ({"url": "https://a.test/?{{x}}"}, "not in a key"),
        ({"body": {"{{x}}": 1}}, "not in a key"),
        ({"body": '{"n": {{x}}}'}, "as a mapping"),
        ({"body": "a,{{x}}", "headers": {"Content-Type": "text/csv"}}, "cannot be kept as data"),
        ({"headers": {"X-Key": "{{secrets.missing}}"}}, "`secrets.missing`"),
        ({"headers": {"X-Key": "{{secrets}}"}}, "`tools.secrets` does not have"),
        ({"headers": {"Host": "b.test"}}, "cannot be set"),
        ({"query": {"a": "{{y}}"}}, "`y` is not one of"),
        ({"response": {"a": "items[0"}}, "not a JSONPath"),
    ],
)
async def test_a_faulty_definition_is_refused_with_its_cause(rig, fields, cause):
    with pytest.raises(ConfigError) as raised:
        rig.define(**{"type": "http_api", "url": "https://a.test", "input_schema": {"properties": {"x": {}}}} | fields)
    assert cause in str(raised.value) and "u:password" not in str(raised.value)


async def test_data_that_only_looks_like_a_key_is_left_alone(rig, far):
    far.routes["/"] = {"article": "sk-2024-winter-collection"}
    rig.define(type="http_api", url=far.url)
    assert await rig.call("it") == far.routes["/"]


@pytest.mark.parametrize(
    "place",
    [
        lambda value: {"headers": {"Authorization": f"Bearer {value}"}},
        lambda value: {"headers": {"X-Api-Key": value}},
        lambda value: {"query": {"access_token": value}},
        lambda value: {"url": f"https://a.test/?key={value}"},
        lambda value: {"body": {"password": value}},
    ],
)
def test_a_definition_that_is_stored_names_its_credentials(place):
    check_storable(HttpApi(**{"name": "it", "url": "https://a.test"} | place("{{secrets.k}}")))
    with pytest.raises(ConfigError, match=r"tools\.secrets") as raised:
        check_storable(HttpApi(**{"name": "it", "url": "https://a.test"} | place("of-mine")))
    assert "of-mine" not in str(raised.value)
