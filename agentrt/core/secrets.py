"""Keeping credentials out of what is stored, printed or sent to a model.

Text has three forms:
- true: what phases and tools get, live and after a resume.
- sealed: what is stored. A known credential is `[redacted:$NAME#fingerprint]`. A character that
  databases reject, or that would look like the start of a marker, is U+FFFD and `{hex}`.
- masked: what people and models see. A credential is `[redacted:$NAME]`, which nothing expands.

`reveal` undoes `seal` exactly. Guessing by pattern, in `scrub`, is only for messages to people.
"""

import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import quote, quote_plus, unquote
from weakref import WeakValueDictionary

from agentrt.core.errors import MissingSecret
from agentrt.core.text import valid

MASK = "[redacted]"
MARKER = re.compile(r"\[redacted:\$([\w.-]+)(?:#[0-9a-f]{8})?\]")
_NAME = re.compile(r"(?i)(key|token|secret|password|passwd|authorization|cookie)$")
_PASSWORD = r"(?i)(://[^\s/:@]{0,200}:)([^\s/]{1,500})(?=@)"
# In a setting, any such parameter is taken for a credential. In free text, `projectKey` is not.
_IN_SETTING = re.compile(
    _PASSWORD + r"|([?&][\w-]{0,30}(?:key|token|secret|password|signature)=)([^\s&#'\"]+)"
)
_IN_URL = re.compile(
    _PASSWORD + r"|([?&](?:key|token|[\w-]{0,30}(?:secret|password|signature)"
    r"|[\w-]{0,20}(?:api|app|access|auth|private|refresh|subscription)[_-]?(?:key|token))=)"
    r"([^\s&#'\"]{6,})"
)
_KEY = re.compile(r"\bsk-(?=[\w-]{0,200}[A-Za-z0-9]{20})[\w-]+")
_TO_ESCAPE = r"[\x00\ud800-\udfff]|\ufffd(?=\{)|\[(?=redacted:\$[\w.-]+#)"
_SEALED = re.compile(r"\[redacted:\$([\w.-]+)#([0-9a-f]{8})\]|\ufffd\{([0-9a-f]{4})\}")


MOST_IDLE = 16  # credentials that nothing holds any more, and that are still looked for


class Credential:
    """A known credential. It stays known for as long as anything refers to this object."""

    def __init__(self, name: str, value: str) -> None:
        name = re.sub(r"[^\w.-]", "", name, flags=re.ASCII).lstrip("-") or "credential"
        self.names = dict.fromkeys(_spellings(value), name)


class _Known:
    """The credentials of this process. It needs no lock, since a stale `names` is made again."""

    def __init__(self) -> None:
        self.held: WeakValueDictionary[str, Credential] = WeakValueDictionary()
        self.lasting: dict[str, Credential] = {}
        self.recent: deque[Credential] = deque(maxlen=MOST_IDLE)
        self.version = object()
        self._names: tuple[object, dict[str, str]] = self.version, {}

    @property
    def names(self) -> dict[str, str]:
        """Each spelling of each credential, with the name of its variable."""
        if self._names[0] is not (version := self.version):
            alive = filter(None, (reference() for reference in self.held.valuerefs()[::-1]))
            self._names = version, {k: v for one in alive for k, v in one.names.items()}
        return self._names[1]


_known = _Known()


def hold(found: Iterable[tuple[str, str]]) -> list[Credential]:
    """Know these names and values for as long as the result is kept, and a little longer."""
    held = []
    for name, value in found:
        if not (credential := _known.held.get(value)):
            if _wordlike(value) or MASK in value or MARKER.search(value):
                continue
            credential = _known.held.setdefault(value, Credential(name, value))
            _known.recent.append(credential)
            _known.version = object()
        held.append(credential)
    return held


def learn(name: str, value: str) -> None:
    """Remember a credential for the life of the process."""
    for credential in hold([(name, value)]):
        _known.lasting[value] = credential


def found_in(
    settings: Mapping[str, str], is_file: Callable[[str, str], bool] = lambda name, value: False
) -> Iterator[tuple[str, str]]:
    """Yield the names and values of the credentials among variables, headers or options."""
    for name, value in settings.items():
        if _NAME.search(name) and not is_file(name, value):
            yield name, value.removeprefix("Bearer ").strip()
        if "://" in value:
            for found in _IN_SETTING.finditer(value):
                yield name, found[2] or found[4]
                yield name, unquote(found[2] or found[4])


def _wordlike(value: str) -> bool:
    # A password such as "postgres" is also a word, and masking it would garble honest text.
    return len(value) < 8 or bool(len(value) < 16 and re.fullmatch(r"[A-Za-z_. -]+", value))


def _spellings(value: str) -> Iterator[str]:
    raw = value.encode(errors="replace")
    in_json = json.dumps(value)[1:-1]
    yield from (value, in_json, in_json.replace("/", "\\/"), json.dumps(in_json)[1:-1])
    yield from (json.dumps(value, ensure_ascii=False)[1:-1], repr(value)[1:-1])
    yield from (quote(raw), quote(raw, safe=""), quote_plus(raw), raw.decode("latin-1"))
    yield repr(raw)[2:-1]
    if len(value) > 48:
        yield f"{value[:24]}...{value[-23:]}"  # as pydantic's errors shorten it
    # A search or a range of lines shows only a part of a key file.
    yield from re.findall(r"(?m)^[\w+/=][\w+/=-]{15,}(?=\r?$)", value)


def seal(text: str, salt: str) -> str:
    """`salt` ties the markers to one run and its forks, so that an imported one expands nothing."""
    names = _known.names
    present = [spelling for spelling in names if spelling in text]
    if not present and text.isascii() and "\0" not in text and "[redacted:" not in text:
        return text

    def marker(found: re.Match[str]) -> str:
        if name := names.get(found[0]):
            return f"[redacted:${name}#{_fingerprint(found[0], salt)}]"
        return f"\ufffd{{{ord(found[0]):04x}}}"

    longest_first = map(re.escape, sorted(present, key=len, reverse=True))
    return re.sub("|".join([*longest_first, _TO_ESCAPE]), marker, text)


def is_sealed(text: str) -> bool:
    """Whether stored text may differ from its true form."""
    return "[redacted:" in text or "\ufffd{" in text


def reveal(sealed: str, salt: str, *, strict: bool = True) -> str:
    """Unless it is `strict`, a credential that this process lacks stays masked."""

    def true(found: re.Match[str]) -> str:
        if found[3]:
            return chr(int(found[3], 16))
        for value in _known.names:
            if _fingerprint(value, salt) == found[2]:
                return value
        if strict:
            raise MissingSecret(
                f"The run holds the value of {found[1]}, which is never stored. That is not set "
                "here, or has changed, or the run was imported. Set it as it was, and try again."
            )
        return f"[redacted:${found[1]}]"

    return _SEALED.sub(true, sealed) if is_sealed(sealed) else sealed


def masked(sealed: str) -> str:
    """The masked form of stored text. It does not depend on what this process knows."""
    if not is_sealed(sealed):
        return sealed
    return _SEALED.sub(
        lambda found: valid(chr(int(found[3], 16))) if found[3] else f"[redacted:${found[1]}]",
        sealed,
    )


def mask(text: str) -> str:
    """The masked form of true text."""
    return masked(seal(text, ""))


def clean(text: str) -> str:
    """Valid text in which every known credential, and every marker, is just `MASK`."""
    return MARKER.sub(MASK, mask(text))


def guesses(text: str) -> list[str]:
    """What is shaped like a credential: a password or a key in a URL, or a provider's key."""
    return [found[2] or found[4] for found in _IN_URL.finditer(text)] + _KEY.findall(text)


def scrub(text: str, *, setting: bool = False) -> str:
    """`clean`, and also without anything shaped like a credential."""
    return _unguessed(clean(text), _IN_SETTING if setting else _IN_URL)


def without_guesses(text: str) -> str:
    """True text, but for what is shaped like a credential and is not known as one."""
    return reveal(_unguessed(seal(text, ""), _IN_URL), "")


def _unguessed(text: str, in_url: re.Pattern[str]) -> str:
    def hidden(found: re.Match[str]) -> str:
        return found[0] if "[redacted:" in found[0] else (found[1] or found[3]) + MASK

    return _KEY.sub(MASK, in_url.sub(hidden, text))


def each_text(data: Any, change: Callable[[str], str]) -> Any:
    """Plain data with every string changed, keys included."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, list):
        return [each_text(item, change) for item in data]
    if isinstance(data, dict):
        return {change(key): each_text(item, change) for key, item in data.items()}
    return data


def _fingerprint(value: str, salt: str) -> str:
    return sha256(f"{salt} {value}".encode(errors="replace")).hexdigest()[:8]
