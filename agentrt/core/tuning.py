"""Checks what a user wants added to every model request."""

import json
import re
from collections.abc import Mapping
from typing import Any

from agentrt.core import secrets
from agentrt.core.errors import UsageError
from agentrt.core.messages import Tuning

# The ceilings, and the reading of a reply, rest on these.
_OURS = (
    "model messages input system instructions tools stream n best_of "
    "max_tokens max_completion_tokens max_output_tokens n_predict previous_response_id"
).split()
_PUBLIC = ("http-referer", "x-title", "user-agent", "anthropic-beta", "openai-beta")


def is_credential(header: str) -> bool:
    return header.lower() not in _PUBLIC


def tuning(
    temperature: float | None = None,
    extra_body: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Tuning:
    if temperature is not None and not (
        isinstance(temperature, int | float) and 0 <= temperature <= 2
    ):
        raise UsageError(f"The temperature is a number from 0 to 2, not {temperature!r}.")
    try:
        fields = dict(extra_body or {})
        body = json.dumps(fields, allow_nan=False) if fields else ""
    except (TypeError, ValueError):
        raise UsageError("The extra body must be a JSON object.") from None
    for name in fields.keys() & _OURS:
        raise UsageError(f"The extra body cannot set {name}, which agentrt sets itself.")
    for name, value in (headers or {}).items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise UsageError("A header is written NAME: VALUE, with no space in its name.")
        if not (isinstance(value, str) and re.fullmatch(r"[!-~]([ -~]*[!-~])?", value)):
            raise UsageError(f"The value of the header {name} must be one line of ASCII text.")
    return Tuning(temperature, body, tuple((headers or {}).items()))


def hold_credentials(tuned: Tuning) -> list[secrets.Credential]:
    """Keep the credentials in its headers and its body known, for as long as the result is kept."""
    fields = json.loads(tuned.extra_body or "{}").items()
    found = list(secrets.found_in({name: text for name, text in fields if isinstance(text, str)}))
    for name, value in tuned.headers:
        if is_credential(name):
            cookies = re.findall(r"=([^;]+)", value) if name.lower() == "cookie" else []
            found += [(name, one) for one in (re.sub(r"^(Bearer|Basic) ", "", value), *cookies)]
    return secrets.hold(found)
