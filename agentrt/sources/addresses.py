"""Keeps fetch on the public internet, whatever a name resolves to or a redirect says."""

import asyncio
import ipaddress
import os
import re
import socket
from collections.abc import Collection
from typing import Any

import httpcore2
import httpx2

from agentrt.core.errors import ToolError
from agentrt.core.text import is_local_name

_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_FAKE = ipaddress.ip_network("198.18.0.0/15")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# `is_global` passes these on some Python versions: protocol ranges, tunnels, and Azure's host
# agent.
_SPECIAL = [
    ipaddress.ip_network(n)
    for n in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2002::/16", "2001::/23")
]


def is_public(address: str) -> bool:
    ip = _ip(address)
    if ip in _NAT64:  # an IPv4 address, as an IPv6-only network reaches it
        ip = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF)
    if ip.version == 6 and ip not in _GLOBAL_UNICAST:
        return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _SPECIAL)


class Guard:
    """Decides which hosts may be reached. `allowed` holds hosts, host:port pairs and ranges."""

    def __init__(self, allowed: Collection[str]) -> None:
        self._names = {name.lower().replace("[", "").replace("]", "") for name in allowed}
        self._ranges = [ipaddress.ip_network(one, strict=False) for one in allowed if "/" in one]

    async def addresses(self, host: str, port: int) -> list[str]:
        """Where to connect. Raises unless every address of the host is permitted."""
        if not (addresses := await _resolve(host, port)):
            raise ToolError(f"The host {host} could not be found.{proxy_advice()}")
        if refused := self._refused(host, port, addresses):
            if all(map(_is_fake, refused)) and not _is_literal(host):
                raise ToolError(
                    f"{host} resolves to {refused[0]}, as every name does behind a fake-IP proxy "
                    f"such as Clash or Surge. The user can pass --proxy, or --allow-host {_FAKE}."
                )
            raise _private(host)
        return addresses

    async def check_for_proxy(self, host: str, port: int) -> None:
        """The proxy looks the name up itself. All that can be refused is what shows from here."""
        addresses = await _resolve(host, port)
        real = [one for one in addresses if _is_literal(host) or not _is_fake(one)]
        inside = not real and not _is_literal(host) and is_local_name(host)
        if self._refused(host, port, real) or (inside and not self._is_named(host, port)):
            raise _private(host)

    def _is_named(self, host: str, port: int) -> bool:
        return bool(self._names & {host.lower(), f"{host.lower()}:{port}"})

    def _refused(self, host: str, port: int, addresses: list[str]) -> list[str]:
        return [
            address
            for address in ([] if self._is_named(host, port) else addresses)
            if not (is_public(address) or any(_ip(address) in one for one in self._ranges))
        ]


def proxy_advice() -> str:
    """Fetch ignores these variables, since a proxy connects out of the guard's sight."""
    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        if os.environ.get(name):
            return f" {name} is set, but pages go through a proxy only if the user passes --proxy."
    return ""


async def _resolve(host: str, port: int) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def _private(host: str) -> ToolError:
    return ToolError(f"{host} is a private address. Only the user can allow it, with --allow-host.")


def _ip(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    return ipaddress.ip_address(address.partition("%")[0])


def _is_fake(address: str) -> bool:
    return _ip(address) in _FAKE


def _is_literal(host: str) -> bool:
    return ":" in host or all(
        re.fullmatch(r"(?i)0x[0-9a-f]+|\d*", part) for part in host.split(".")
    )


class _GuardedBackend(httpcore2.AnyIOBackend):
    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    async def connect_tcp(self, host: str, port: int, *args: Any, **options: Any) -> Any:
        # Connecting to the address that was checked leaves no second lookup to answer differently.
        *first, last = await self._guard.addresses(host, port)
        for address in first:
            try:
                return await super().connect_tcp(address, port, *args, **options)
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout):
                continue
        return await super().connect_tcp(last, port, *args, **options)


def guarded_client(allowed: Collection[str], proxy: str = "", **options: Any) -> httpx2.AsyncClient:
    guard = Guard(allowed)

    async def check(request: httpx2.Request) -> None:
        url = request.url
        usual = 443 if url.scheme == "https" else 80
        await guard.check_for_proxy(url.raw_host.decode(), url.port or usual)

    if proxy:
        hooks = {"request": [check]}
        return httpx2.AsyncClient(proxy=proxy, event_hooks=hooks, trust_env=False, **options)
    transport = httpx2.AsyncHTTPTransport()
    # The transport has no parameter for a backend. The guard's tests fail if this stops working.
    transport._pool = httpcore2.AsyncConnectionPool(
        httpx2.create_ssl_context(), network_backend=_GuardedBackend(guard)
    )
    return httpx2.AsyncClient(transport=transport, trust_env=False, **options)
