import pytest
from yarl import URL

from hermes_gw.outbound.client import Routes
from tests.fakes.platforms.email import Idle, Polling
from tests.fakes.proxy import Proxy


@pytest.mark.parametrize("variant", [Idle, Polling])
async def test_mail_goes_through_the_site_s_proxy(connect, resources, model, monkeypatch, variant):
    proxy, sections = await resources.enter_async_context(Proxy()), variant.sections
    # The mail servers are on loopback, which is otherwise always direct.
    monkeypatch.setattr(Routes, "_is_direct", lambda self, host, port: port == URL(model.url).port)
    monkeypatch.setattr(variant, "sections", lambda it: {"outbound": sections(it)["outbound"] | {"proxy": proxy.url}})
    chat = await connect(variant)
    await chat.until(chat.platform.connected)
    await chat.exchange()
    settings = chat.platform.settings()
    assert proxy.asked == {f"127.0.0.1:{settings[port]}" for port in ("imap_port", "smtp_port")}
