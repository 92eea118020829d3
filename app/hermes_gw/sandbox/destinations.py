"""Which hosts and addresses sandboxed code may reach through the proxy."""

import re
from collections.abc import Sequence
from ipaddress import IPv6Address, ip_address, ip_network
from typing import NamedTuple, Self

from yarl import URL

_WEB_PORTS = (80, 443)
_HOST = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f:.]+")
# Addresses that stand for the IPv4 address in their last 32 bits: mapped, compatible and NAT64.
_WRAPPERS = tuple(map(ip_network, ("::ffff:0:0/96", "::/96", "64:ff9b::/96")))


def host_of(url: URL) -> str:
    """In lower case and ASCII, without a final dot."""
    host = (url.raw_host or "").removesuffix(".")
    if not _HOST.fullmatch(host):
        raise ValueError("not a host name")
    return host


class Rule(NamedTuple):
    host: str
    subdomains: bool
    ports: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        name = text.strip()
        try:
            url = URL("//" + name.removeprefix("*."))
            if any(mark in name for mark in "/@?#"):
                raise ValueError("more than a host and a port")
            return cls(host_of(url), name.startswith("*."), (url.explicit_port,) if url.explicit_port else _WEB_PORTS)
        except ValueError:
            examples = "example.com, *.example.com or example.com:8443"
            raise ValueError(f"`domains` takes names such as {examples}, not {text!r}") from None

    def covers(self, host: str, port: int) -> bool:
        return port in self.ports and (host.endswith(f".{self.host}") if self.subdomains else host == self.host)


class Destinations:
    def __init__(self, domains: Sequence[str], private_networks: Sequence[str]) -> None:
        self._rules = [Rule.parse(domain) for domain in domains]
        self._private = [ip_network(network, strict=False) for network in private_networks]

    def lists(self, host: str, port: int) -> bool:
        return any(rule.covers(host, port) for rule in self._rules)

    def permits(self, host: str, resolved: str) -> bool:
        """Whoever controls a listed name can point it anywhere, so only the operator opens a private address."""
        address = ip_address(resolved)
        if any(address in network for network in self._private):
            return True
        if host == resolved and any(rule.host == host and not rule.subdomains for rule in self._rules):
            return True
        if isinstance(address, IPv6Address):
            wrapped = any(address in network for network in _WRAPPERS)
            address = ip_address(address.packed[-4:]) if wrapped else address.sixtofour or address
        return address.is_global and not address.is_multicast
