"""The deciding functions alone: nothing here opens a connection."""

import pytest

from hermes_gw.config.reader import convert
from hermes_gw.core.errors import ConfigError
from hermes_gw.outbound.allowlist import Allowlist
from hermes_gw.tools.settings import ToolsSettings

NOT_PUBLIC = [
    *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.169.254", "224.0.0.1"),
    *("100.100.100.200", "168.63.129.16", "192.0.0.192", "255.255.255.255", "::1", "::", "fe80::1", "fe80::1%eth0"),
    *("fd00:ec2::254", "fec0::1", "ff0e::1", "::ffff:127.0.0.1", "::ffff:a9fe:a9fe", "::7f00:1", "64:ff9b::a00:1"),
    *("2002:7f00:1::", "2001:0:4136:e378::1"),
]


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_no_name_and_no_wildcard_opens_a_private_address(address):
    listed = Allowlist(["*", "api.example.com"])
    assert not listed.permits_address(address, 80) and not listed.permits_host(address, 80)


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"])
def test_a_public_address_serves_a_name_but_is_no_host_unless_listed(address):
    listed = Allowlist(["api.example.com"])
    assert listed.permits_address(address, 443) and not listed.permits_host(address, 443)
    assert Allowlist(["*"]).permits_host(address, 443)


def test_a_listed_network_or_address_opens_itself_alone():
    listed = Allowlist(["10.1.0.0/16", "127.0.0.1:81", "[fd00::1]:82", "fd00::2"])
    for address, port in (("10.1.2.3", 1), ("::ffff:10.1.2.3", 1), ("127.0.0.1", 81), ("fd00::1", 82), ("fd00::2", 9)):
        assert listed.permits_address(address, port) and listed.permits_host(address, port)
    for address, port in (("10.2.0.1", 1), ("127.0.0.1", 80), ("127.0.0.2", 81), ("fd00::1", 81)):
        assert not listed.permits_address(address, port) and not listed.permits_host(address, port)


def test_names():
    listed = Allowlist([" API.Example.com. ", "*.corp.test", "one.test:8443", "bücher.test"])
    for host in ("api.example.com", "api.example.com.", "a.corp.test", "a.b.corp.test", "xn--bcher-kva.test"):
        assert listed.permits_host(host, 443)
    for host in (
        "example.com",
        "x.api.example.com",
        "api.example.com.evil.test",
        "corp.test",
        "acorp.test",
        "one.test",
    ):
        assert not listed.permits_host(host, 443)
    assert listed.permits_host("one.test", 8443)


@pytest.mark.parametrize("host", ["2130706433", "127.1", "0177.0.0.1", "127.0.0.1.", "", "a" * 254])
def test_a_wildcard_takes_names_only(host):
    assert not Allowlist(["*"]).permits_host(host, 80)


@pytest.mark.parametrize(
    "entry", ["https://u:password@a.test", "a.test/path", "a*.test", "", "a.test:x", "10.0.0.0/33"]
)
def test_an_entry_that_would_match_nothing_is_refused(entry):
    with pytest.raises(ConfigError, match="`allowed_hosts`, entry 2 is not like") as raised:
        convert({"allowed_hosts": ["a.test", entry]}, ToolsSettings, "tools")
    assert "password" not in str(raised.value)
