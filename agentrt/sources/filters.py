"""Limits on which sources may be used: by site, and by the date that they state."""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from urllib.parse import urlsplit

from agentrt.sources.passages import Passage

LONGEST_AGE = 36_500  # days
_PERIODS = {"day": 1, "week": 7, "month": 31, "year": 366}


def host_of(site: str) -> str:
    """A site as people write it, with or without https:// and www. Raises `ValueError`."""
    parts = urlsplit(site.strip() if "://" in site else f"//{site.strip()}")
    host = (parts.hostname or "").strip("*.").removeprefix("www.")
    if parts.path.strip("/") or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", host):
        raise ValueError(f"takes a host's name, such as example.org, not {site}")
    return host.encode("idna").decode()


def is_on(url: str, sites: Sequence[str]) -> bool:
    """Subdomains count. With no sites, every address does."""
    try:
        host = "." + (urlsplit(url).hostname or "").rstrip(".").encode("idna").decode()
    except ValueError:
        return False
    return not sites or any(host.endswith(f".{host_of(site)}") for site in sites)


def on_sites(query: str, sites: Sequence[str]) -> str:
    """Engines differ in whether they obey this, so their results must still be filtered."""
    operators = " OR ".join(f"site:{host_of(site)}" for site in sites)
    return f"{query} ({operators})" if sites[1:] else f"{query} {operators}".strip()


def period(days: int) -> str:
    """The shortest that search engines know which covers so many days, if any does."""
    return next((name for name, length in _PERIODS.items() if 0 < days <= length), "")


def earliest(days: int, today: date) -> str:
    """The date that a source must have reached, if there is a limit."""
    return (today - timedelta(min(days, LONGEST_AGE))).isoformat() if days else ""


def is_before(passage: Passage, earliest: str) -> bool:
    """One that states no date is not."""
    return passage.date < earliest[: len(passage.date)]
