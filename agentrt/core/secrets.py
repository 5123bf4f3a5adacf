"""Keeping credentials out of everything that is stored or printed.

Known values are removed from all text. Patterns that merely look like credentials are removed only
from errors, goals and settings, because a manual may well print an example of one.
"""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from agentrt.core.text import valid

MASK = "[redacted]"
_NAME = re.compile(r"(?i)(key|token|secret|password|passwd|authorization|cookie)$")
_IN_URL = re.compile(
    r"(?i)(://[^\s/:@]{0,200}:)([^\s/]{1,500})(?=@)"
    r"|([?&][\w-]{0,30}(?:key|token|secret|password|signature)=)([^\s&#'\"]+)"
)
_KEY = re.compile(r"\bsk-[A-Za-z0-9_-]{16,}")
_known: tuple[str, ...] = ()


def learn(value: str) -> None:
    """Remember a credential for the life of the process."""
    global _known
    # A password such as "postgres" is also a word, and masking it would garble honest text.
    wordlike = len(value) < 8 or (len(value) < 16 and re.fullmatch(r"[A-Za-z_. -]+", value))
    if not wordlike and value != MASK and value not in _known:
        _known = tuple(sorted((*_known, value), key=len, reverse=True))


def learn_from(settings: Mapping[str, str]) -> None:
    """Learn the credentials among environment variables, headers or options."""
    for name, value in settings.items():
        if _NAME.search(name) and not value.startswith(("/", "~", "./")):
            learn(value.removeprefix("Bearer ").strip())
        if "://" in value:
            for found in _IN_URL.finditer(value):
                learn(found[2] or found[4])
                learn(unquote(found[2] or found[4]))


def clean(text: str) -> str:
    """Valid text without any known credential."""
    for secret in _known:
        if secret in text:
            text = text.replace(secret, MASK)
    return valid(text)


def scrub(text: str) -> str:
    """`clean`, and also without anything shaped like a credential."""
    return _KEY.sub(MASK, _IN_URL.sub(lambda found: (found[1] or found[3]) + MASK, clean(text)))
