"""Headers, certificates, proxies and redirects."""

import json
import ssl

import pytest
import trustme
from aiohttp import web

from tests.fakes.mcp_server import text
from tests.tools.mcp.probes import names, note, result

pytestmark = pytest.mark.parametrize("transport", ["streamable_http", "sse"])


async def test_headers_go_with_every_request_and_nowhere_else(serve, peer, transport):
    peer.instead = lambda got: (
        None if got.headers["Authorization"] == "Bearer right-token-0417" else web.Response(status=401)
    )
    site = await serve(peer.entry(transport, headers={"Authorization": "Bearer wrong-token-0417"}))
    assert "status 401; check `headers`" in await note(site)
    await site.reload(mcp_servers=[peer.entry(transport, headers={"Authorization": "Bearer right-token-0417"})])
    peer.tools_call = lambda _: text("You are right-token-0417.")
    assert await result(site.admin, "mcp_docs_echo") == "You are [redacted]."
    assert "-token" not in json.dumps(await site.log()) and await site.occurrences("right-token-0417") == 0


async def test_a_private_authority_and_a_client_certificate(serve, new_peer, transport, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    peer = await new_peer(ssl=context)
    shown = set()
    peer.instead = lambda got: shown.add(got.transport.get_extra_info("peercert")["subjectAltName"][0][1])

    site = await serve(peer.entry(transport))
    assert "outbound.ca_file" in await note(site)
    assert (await site.reload(outbound={"ca_file": "ca.pem"})).ok
    assert "client `certificate`" in await note(site)
    entry = peer.entry(transport, certificate="us.pem", key="us.key")
    assert "`docs`: No such file" in (await site.reload(mcp_servers=[entry])).error(400)["message"]
    for name in ("first.test", "renewed.test"):
        ours = authority.issue_cert(name)
        ours.cert_chain_pems[0].write_to_path(tmp_path / "us.pem")
        ours.private_key_pem.write_to_path(tmp_path / "us.key")
        assert (await site.reload()).ok
        await result(site.admin, "mcp_docs_echo")
        assert name in shown


async def test_a_remote_server_is_reached_through_the_proxy(serve, peer, transport):
    url = f"http://mcp.invalid/{'sse' if transport == 'sse' else 'mcp'}"
    site = await serve(peer.entry(transport, url=url), outbound={"proxy": f"http://u:password@127.0.0.1:{peer.port}"})
    await result(site.admin, "mcp_docs_echo")
    asked = {(request.host, request.headers["Proxy-Authorization"]) for request in peer.requests}
    assert asked == {("mcp.invalid", "Basic dTpwYXNzd29yZA==")}


async def test_a_redirect_is_followed_only_on_the_same_host(serve, peer, new_peer, transport):
    elsewhere = await new_peer()
    targets = {"/near": peer.entry(transport)["url"], "/far": elsewhere.entry(transport)["url"]}
    peer.instead = lambda got: (
        web.Response(status=307, headers={"Location": targets[got.path]}) if got.path in targets else None
    )
    site = await serve(
        *(peer.entry(transport, id=path[1:], url=f"http://127.0.0.1:{peer.port}{path}") for path in (*targets, "/typo"))
    )
    await result(site.admin, "mcp_near_echo")
    assert "redirects" in await note(site, "far") and elsewhere.requests == []
    assert "status 404; check `url` and `transport`" in await note(site, "typo")
    assert {name.split("_")[1] for name in await names(site.admin)} == {"near"}
