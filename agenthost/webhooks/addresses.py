"""Which addresses a webhook may reach. Nothing here touches the network."""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import urlsplit

Address = IPv4Address | IPv6Address
HOST_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*\.?")

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Some versions of Python call these global: protocols' own, relays and tunnels, examples, and Azure's host.
_NOT_PUBLIC = [
    ip_network(network)
    for network in (
        "192.0.0.0/24",
        "192.88.99.0/24",
        "168.63.129.16/32",
        "2001::/23",
        "2002::/16",
        "3fff::/20",
    )
]


class Allowance(NamedTuple):
    """An entry of AGENTHOST_WEBHOOK_PRIVATE_HOSTS."""

    where: str | IPv4Network | IPv6Network
    port: int | None = None

    def covers(self, host: str, address: Address, port: int) -> bool:
        if self.port not in (None, port):
            return False
        return host.removesuffix(".") == self.where if isinstance(self.where, str) else address in self.where


def allowance(entry: str) -> Allowance:
    """Raises ValueError unless it is a network, or a name or an address with an optional port."""
    with suppress(ValueError):
        return Allowance(ip_network(entry))
    parts = urlsplit(f"//{entry}")
    if parts.netloc == entry and parts.username is None and (host := parts.hostname):
        with suppress(ValueError):
            return Allowance(ip_network(host), parts.port)
        if HOST_NAME.fullmatch(host):
            return Allowance(host.removesuffix("."), parts.port)
    raise ValueError(entry)


def may_reach(host: str, address: str, port: int, private_hosts: Iterable[str]) -> bool:
    """`address` is what the URL's `host` was resolved to."""
    actual = _unwrapped(ip_address(address))
    return _is_public(actual) or any(allowance(entry).covers(host, actual, port) for entry in private_hosts)


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if any."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped is not None or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address


def _is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        is_isatap_tunnel = address.packed[8:12] in (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")
        if address not in _GLOBAL_UNICAST or is_isatap_tunnel:
            return False
    return address.is_global and not address.is_multicast and not any(address in one for one in _NOT_PUBLIC)
