"""The settings of the ready-made tools, which any machine may call."""

import ipaddress
import os
from dataclasses import dataclass
from typing import Any, Self

from agentrt.core.settings import Settings, http_address, setting
from agentrt.sources.filters import host_of


def _check_hosts(hosts: tuple[str, ...]) -> None:
    for host in (host for host in hosts if "/" in host):
        try:
            ipaddress.ip_network(host, strict=False)
        except ValueError:
            raise ValueError(f"takes a host or a range like 10.0.0.0/8, not {host}") from None


def _check_folder(path: str) -> None:
    if path and not os.path.isdir(path):
        raise ValueError(f"takes a folder, and {path} is not a folder")


@dataclass(frozen=True)
class SourceSettings(Settings):
    used_by = "research and the assistant"

    docs: tuple[str, ...] = setting(
        (),
        "A folder or file to research. This keeps the run off the web.",
        "PATH",
        item="docs",
        separator=os.pathsep,
        path=True,
        identifies=True,
        follows=True,
    )
    web: bool = setting(
        True, "Use the web even with documents or a workspace.", on_import="keep", follows=True
    )
    searxng: str = setting(
        "", "Search through this SearXNG server.", "URL", check=http_address, secret=True
    )
    proxy: str = setting(
        "", "Search and fetch through this HTTP proxy.", "URL", check=http_address, secret=True
    )
    allow_hosts: tuple[str, ...] = setting(
        (),
        "A private host, or a range such as 10.0.0.0/8, that may be fetched.",
        "HOST",
        item="allow_host",
        separator=",",
        check=_check_hosts,
    )
    sites: tuple[str, ...] = setting(
        (),
        "Search and read only this site of the web, with its subdomains.",
        "HOST",
        item="site",
        separator=",",
        check=lambda sites: list(map(host_of, sites)),
        on_import="keep",
        follows=True,
    )
    max_age: int = setting(
        0, "Leave out sources that state an older date.", "DAYS", on_import="keep", follows=True
    )
    fresh: bool = setting(False, "Do not use cached pages.")
    search: Any = setting(None, "A `WebSearch` to use in place of the usual one.", live=True)

    @property
    def private(self) -> bool:
        """Whether the run can see anything of the user's besides the goal."""
        return bool(self.docs)

    def implied(self, before: Self, *, new: bool) -> dict[str, Any]:
        # What a model reads of the user's could otherwise end up in its search queries.
        return {"web": new and bool(self.searxng)} if self.private and not before.private else {}


@dataclass(frozen=True)
class ToolSettings(SourceSettings):
    used_by = "the assistant"

    workspace: str = setting(
        "",
        "A folder of yours to work in. Writing needs approval.",
        "DIR",
        check=_check_folder,
        path=True,
        identifies=True,
        follows=True,
    )

    @property
    def private(self) -> bool:
        return bool(self.docs or self.workspace)
