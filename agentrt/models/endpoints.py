"""Where a model's requests go, and what follows from that: whose prices apply, and which key."""

import ipaddress
import os
from urllib.parse import urlsplit

from agentrt.core.text import is_local_name

OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
_KEYS = {
    "openrouter.ai": "OPENROUTER_API_KEY",
    "generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "api.deepseek.com": "DEEPSEEK_API_KEY",
}
_OPENAIS_OWN = ("sk-proj-", "sk-svcacct-", "sk-admin-")


def is_openai(name: str) -> bool:
    return name.startswith("openai:")


def address(name: str, base_url: str = "") -> str:
    """As the provider's SDK would choose it."""
    if is_openai(name):
        return base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI
    return base_url or os.environ.get("ANTHROPIC_BASE_URL") or ANTHROPIC


def host(url: str) -> str:
    return (urlsplit(url).hostname or "").removesuffix(".")


def is_local(url: str) -> bool:
    """Whether the server is on this machine or its private network, by its name alone."""
    try:
        return not ipaddress.ip_address(host(url)).is_global
    except ValueError:
        return is_local_name(host(url))


def openai_key(url: str) -> str:
    """The provider's own variable if it is set. Many keep another provider's key in OpenAI's
    variable, and a gateway may want OpenAI's own, but a known provider has no use for that."""
    key = os.environ.get("OPENAI_API_KEY", "")
    if variable := _KEYS.get(host(url)):
        return os.environ.get(variable) or ("" if key.startswith(_OPENAIS_OWN) else key)
    return key


def key_variable(url: str) -> str:
    """The variable that this server cannot do without, if it is known to need one."""
    return _KEYS.get(host(url), "OPENAI_API_KEY" if is_openai_itself(url) else "")


def is_openai_itself(url: str) -> bool:
    return f".{host(url)}".endswith(".api.openai.com")
