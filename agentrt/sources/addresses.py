"""Keeps fetch on the public internet, whatever a name resolves to or a redirect says."""

import asyncio
import ipaddress
import socket
from collections.abc import Collection
from typing import Any

import httpcore2
import httpx2

from agentrt.core.errors import ToolError

_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# `is_global` passes these on some Python versions: protocol ranges, tunnels, and Azure's host
# agent.
_SPECIAL = [
    ipaddress.ip_network(n)
    for n in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2002::/16", "2001::/23")
]


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address.partition("%")[0])
    if ip in _NAT64:  # an IPv4 address, as an IPv6-only network reaches it
        ip = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF)
    if ip.version == 6 and ip not in _GLOBAL_UNICAST:
        return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _SPECIAL)


class _GuardedBackend(httpcore2.AnyIOBackend):
    def __init__(self, allowed: Collection[str]) -> None:
        self._allowed = {name.lower().replace("[", "").replace("]", "") for name in allowed}

    async def connect_tcp(self, host: str, port: int, *args: Any, **options: Any) -> Any:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                host, port, type=socket.SOCK_STREAM
            )
        except (OSError, UnicodeError):
            raise ToolError(f"The host {host} could not be found.") from None
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if not self._allowed & {host.lower(), f"{host.lower()}:{port}"} and not all(
            map(is_public, addresses)
        ):
            raise ToolError(
                f"{host} is a private address. Only the user can allow it, with --allow-host."
            )
        # Connecting to the address that was checked leaves no second lookup to answer differently.
        for address in addresses[:-1]:
            try:
                return await super().connect_tcp(address, port, *args, **options)
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout):
                continue
        return await super().connect_tcp(addresses[-1], port, *args, **options)


def guarded_client(allowed: Collection[str], **options: Any) -> httpx2.AsyncClient:
    transport = httpx2.AsyncHTTPTransport()
    # The transport has no parameter for a backend. The guard's tests fail if this stops working.
    transport._pool = httpcore2.AsyncConnectionPool(
        httpx2.create_ssl_context(), network_backend=_GuardedBackend(allowed)
    )
    # A proxy would make the connection itself, out of the guard's sight.
    return httpx2.AsyncClient(transport=transport, trust_env=False, **options)
