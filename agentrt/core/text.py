"""Making text safe to store, send and print."""

import re
from itertools import islice

# Controls that move the cursor or reorder what is shown, which could disguise an approval.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_INVALID = re.compile("[\x00\ud800-\udfff]")
_ADDRESS = re.compile(
    r"(?i)https?://[^\s<>\"`]+|(?<![a-z0-9.-])(?:[a-z0-9-]{1,63}\.){1,8}[a-z]{2,24}(?![a-z0-9])"
    r"(?:/[^\s<>\"`]*)?"
)
# An address may hold these, or end before them: Chinese and Japanese put no space after one.
_MAY_END_ADDRESS = re.compile(
    r"['’”»]|\]\(|[\u3000-\u303f\uff00-\uffef]|(?<=[!-~])[\u3040-\ud7af]|$"
)


def valid(text: str) -> str:
    """Replace what databases and providers reject: NUL and lone surrogates."""
    if text.isascii() and "\0" not in text:
        return text
    return _INVALID.sub("\ufffd", text)


def printable(text: str) -> str:
    """Show control codes as escapes, so that stored text cannot drive a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], valid(text).replace("\r\n", "\n"))


def one_line(text: str, limit: int = 100) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 1] + "…"


def clip(text: str, limit: int) -> str:
    """Keep both ends of a long text: errors and conclusions tend to come last."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def addresses_in(text: str) -> list[str]:
    """Each way in which the addresses in a text can be read, since punctuation may be theirs."""
    found = []
    for url in _ADDRESS.findall(re.sub(r"(?<=[^/=])(?=https?://)", " ", text)):
        url = url if "://" in url else f"https://{url}"
        for end in islice(_MAY_END_ADDRESS.finditer(url), 8):
            whole = url[: end.start()]
            bare = whole.rstrip(".,;:!?*_")
            found += [whole, bare, re.sub(r"[)\]}]$", "", bare), bare.rstrip(".,;:!?*_)]}")]
    return list(dict.fromkeys(found))


def is_local_name(host: str) -> bool:
    """Whether a host's name is of a kind that only a private network can resolve."""
    name = host.lower().removesuffix(".")
    return "." not in name or name.endswith(
        (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".svc", ".ts.net")
    )
