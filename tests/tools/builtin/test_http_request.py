import asyncio
import gzip
import json
import socket
import ssl

import pytest
import trustme
from aiohttp import web

from tests.tools.builtin.rig import Far, redirect, reply


@pytest.fixture
def dns(monkeypatch):
    """`dns[name]` is the list of its answers, one for each look-up. No other name exists."""
    answers, real = {}, socket.getaddrinfo

    def look_up(host, *more, **named):
        if host != "127.0.0.1" and not answers.get(host):
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return real(host if host == "127.0.0.1" else answers[host].pop(0), *more, **named)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return answers


def get(rig, url, **more):
    return rig.call("http_request", **{"method": "GET", "url": url} | more)


def fails(rig, url, **more):
    return rig.error("http_request", **{"method": "GET", "url": url} | more)


async def test_a_request_and_its_reply(rig, far):
    rig.configure(allowed_hosts=[far.host])
    far.routes["/x"] = reply(404, body="né".encode("latin-1"), content_type="text/plain", charset="iso-8859-1")
    result = await get(rig, f"{far.url}/x?q=1", method="post", headers={"X-A": "b"}, body={"n": 1})
    assert (result["status"], result["body"]) == (404, "né") and "text/plain" in result["headers"]["content-type"]
    [seen] = far.seen
    assert (seen.method, seen.target, json.loads(seen.body)) == ("POST", "/x?q=1", {"n": 1})
    assert (seen.headers["X-A"], seen.headers["Content-Type"]) == ("b", "application/json")


async def test_an_unlisted_host_is_not_reached_directly_or_by_a_redirect(rig, far, other):
    rig.configure(allowed_hosts=[far.host])
    far.routes["/"] = redirect(other.url)
    for url in (other.url, far.url, f"http://{far.host}@{other.host}/"):
        assert "not allowed" in await fails(rig, url)
    assert other.seen == []


async def test_a_name_needs_its_private_address_listed_too(rig, far, dns):
    dns["api.test"] = ["127.0.0.1"] * 2
    rig.configure(allowed_hosts=["api.test"])
    assert "private or local address" in await fails(rig, f"http://api.test:{far.port}") and far.seen == []
    rig.configure(allowed_hosts=["api.test", "127.0.0.0/8"])
    assert (await get(rig, f"http://api.test:{far.port}"))["status"] == 200
    assert "api.test is unknown" in await fails(rig, f"http://api.test:{far.port}")


async def test_the_address_that_was_checked_is_the_one_connected_to(rig, resources, dns, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("api.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    secure = await Far().start(resources, context)
    url, hosts = f"https://api.test:{secure.port}", ["api.test", "127.0.0.1"]
    dns["api.test"] = ["127.0.0.1"]
    rig.configure(allowed_hosts=hosts)
    assert "outbound.ca_file" in await fails(rig, url)
    dns["api.test"] = ["127.0.0.1"]  # A second look-up would fail.
    rig.configure(allowed_hosts=hosts, outbound={"ca_file": str(tmp_path / "ca.pem")})
    assert (await get(rig, url))["status"] == 200 and secure.seen[0].headers["Host"] == f"api.test:{secure.port}"


async def test_the_proxy_is_used_and_the_list_still_holds(rig, far, dns):
    dns["inside.test"] = ["127.0.0.1"]
    rig.configure(allowed_hosts=["api.test", "inside.test"], outbound={"proxy": far.url})
    assert (await get(rig, "http://api.test/x"))["status"] == 200
    assert "not allowed" in await fails(rig, "http://unlisted.test/x")
    assert "private or local address" in await fails(rig, "http://inside.test/x")
    assert [seen.headers["Host"] for seen in far.seen] == ["api.test"]


async def test_credentials_follow_a_redirect_within_a_host_only(rig, far, other):
    rig.configure(allowed_hosts=[far.host, other.host])
    far.routes |= {"/a": redirect("/b"), "/b": redirect(f"{other.url}/c")}
    other.routes["/c"] = redirect(f"{far.url}/d")
    credentials = {"Authorization": "Bearer t", "Cookie": "a=b", "X-Anything": "key"}
    assert (await get(rig, f"{far.url}/a", headers=credentials | {"Accept": "text/csv"}))["url"] == f"{far.url}/d"
    assert credentials.items() <= dict(far.seen[1].headers).items()
    for seen in (other.seen[0], far.seen[2]):
        assert not any(name in seen.headers for name in credentials) and seen.headers["Accept"] == "text/csv"
    await get(rig, f"http://user:password@{far.host}/b")
    assert "Authorization" in far.seen[3].headers and "Authorization" not in other.seen[1].headers


async def test_a_body_follows_a_redirect_within_a_host_only(rig, far, other):
    rig.configure(allowed_hosts=[far.host, other.host])
    far.routes |= {"/303": redirect("/", 303), "/307": redirect("/", 307), "/away": redirect(other.url, 307)}
    for path, expected in (("/303", ("GET", b"")), ("/307", ("POST", b"text"))):
        await get(rig, far.url + path, method="POST", body="text")
        assert (far.seen[-1].method, far.seen[-1].body) == expected
    assert "not passed on" in await fails(rig, f"{far.url}/away", method="POST", body="text") and other.seen == []


async def test_size_time_and_redirects_are_bounded(rig, far):
    async def drip(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b"x")
            await asyncio.sleep(0.02)

    bomb = reply(body=gzip.compress(b"x" * 500_000), headers={"Content-Encoding": "gzip"})
    far.routes |= {"/big": reply(body=b"x" * 2000), "/bomb": bomb, "/drip": drip, "/loop": redirect("/loop")}
    rig.configure(allowed_hosts=[far.host], http={"max_response": "1KB"})
    for path, cause in (("/big", "limit of 1KB"), ("/bomb", "limit of 1KB"), ("/loop", "more than 5 times")):
        assert cause in await fails(rig, far.url + path)
    assert (await get(rig, f"{far.url}/big", method="HEAD"))["status"] == 200
    rig.configure(allowed_hosts=[far.host], http={"timeout": "200ms"})
    assert "within 0.2s" in await fails(rig, f"{far.url}/drip")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"url": "file:///x"}, "http:// or https://"),
        ({"url": "example.test/x"}, "http:// or https://"),
        ({"url": "http://[/"}, "not a valid URL"),
        ({"method": "CONNECT"}, "`method` must be"),
        ({"headers": {"Host": "other.test"}}, "cannot be set"),
        ({"headers": {"Transfer-Encoding": "chunked"}}, "cannot be set"),
        ({"headers": {"A: b\r\nC": "d"}}, "cannot be set"),
        ({"headers": {"A": "b\r\nC: d"}}, "one line"),
    ],
)
async def test_a_bad_request_is_named_and_not_sent(rig, far, arguments, cause):
    rig.configure(allowed_hosts=[far.host])
    assert cause in await fails(rig, **{"url": far.url} | arguments) and far.seen == []


async def test_replies_that_are_not_text_or_lead_nowhere(rig, far):
    rig.configure(allowed_hosts=[far.host])
    far.routes |= {"/bytes": reply(body=b"\0\1"), "/file": redirect("file:///x"), "/broken": redirect("http://[/")}
    far.routes["/codec"] = reply(body=b"a", content_type="text/plain", charset="punycode")
    assert "unknown encoding 'punycode'" in await fails(rig, f"{far.url}/codec")
    assert "2 bytes that are not text" in (await get(rig, f"{far.url}/bytes"))["note"]
    assert "http:// or https://" in await fails(rig, f"{far.url}/file")
    assert "not valid" in await fails(rig, f"{far.url}/broken")
