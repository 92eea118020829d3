"""Which hosts a model may reach, and at which addresses. It only decides; `fetch` connects."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

from yarl import URL

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_NAME = re.compile(r"([a-z0-9_-]+\.)*[a-z0-9_-]*[a-z_][a-z0-9_-]*")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# `is_global` counts these as public, in some releases of Python or in all: protocol assignments (one cloud's metadata
# is there), Azure's host agent, and the tunnels Teredo and 6to4, whose addresses wrap any IPv4 address.
_NOT_PUBLIC = [ipaddress.ip_network(text) for text in ("192.0.0.0/24", "168.63.129.16", "2001::/32", "2002::/16")]


def address_of(host: str) -> Address | None:
    """For an IPv6 spelling of an IPv4 address, the latter."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv6Address):
        return ipaddress.IPv4Address(address.packed[-4:]) if address.ipv4_mapped or address in _NAT64 else address
    return address


def _is_public(address: Address) -> bool:
    if address.is_multicast or (address.version == 6 and address not in _GLOBAL_UNICAST):
        return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


class _Rule(NamedTuple):
    hosts: str | Network
    port: int | None = None


def _rule(text: str) -> _Rule:
    text = text.strip().lower()
    if text == "*":
        return _Rule(text)
    try:
        return _Rule(ipaddress.ip_network(text, strict=False))
    except ValueError:
        pass
    star = "*." if text.startswith("*.") else ""
    try:
        url = URL("//" + text.removeprefix(star))
        host, port = (url.raw_host or "").removesuffix("."), url.explicit_port
    except ValueError:
        host, port = "", None
    if not re.search(r"[/@?#]", text):
        if not star and (address := address_of(host)):
            return _Rule(ipaddress.ip_network(address), port)
        if _NAME.fullmatch(host):
            return _Rule(star + host, port)
    raise ValueError("is not like api.example.com, *.example.com, example.com:8443, 192.0.2.7 or 192.0.2.0/24")


class Allowlist:
    def __init__(self, entries: Iterable[str]) -> None:
        """Raises ValueError, which names the entry by its place: a pasted URL may hold a password."""
        self._rules = []
        for number, entry in enumerate(entries, 1):
            try:
                self._rules.append(_rule(entry))
            except ValueError as error:
                raise ValueError(f"entry {number} {error}") from None

    def _hosts(self, port: int) -> list[str | Network]:
        return [rule.hosts for rule in self._rules if rule.port in (None, port)]

    def _lists(self, address: Address, port: int) -> bool:
        return any(not isinstance(hosts, str) and address in hosts for hosts in self._hosts(port))

    def permits_host(self, host: str, port: int) -> bool:
        """The host of a URL, in its ASCII form."""
        listed = self._hosts(port)
        if address := address_of(host):
            return self._lists(address, port) or ("*" in listed and _is_public(address))
        name = host.lower().removesuffix(".")
        # A number such as 2130706433 is no name, and the system would read it as an address.
        return (
            len(name) <= 253
            and bool(_NAME.fullmatch(name))
            and any(
                isinstance(hosts, str) and (name.endswith(hosts[1:]) if hosts[0] == "*" else name == hosts)
                for hosts in listed
            )
        )

    def permits_address(self, text: str, port: int) -> bool:
        """An address that a permitted name resolved to. Whoever runs that name's DNS chose it."""
        address = address_of(text)
        return address is not None and (_is_public(address) or self._lists(address, port))
