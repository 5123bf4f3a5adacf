"""What a model costs and how much it can read, from the genai-prices tables."""

import re
import time
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from agentrt.core.budget import Price
from agentrt.core.messages import Model, Usage
from agentrt.models import endpoints

# At an address that the tables do not know, these can only be a gateway to their maker. Any other
# name may be open weights on the user's own hardware.
_SOLD_BY = {
    r"(anthropic|openai|google)/(claude-|gpt-\d|o\d|gemini-)": "openrouter",
    r"(.*\.)?anthropic\.claude-": "aws",
    r".*claude-": "anthropic",
    r"gpt-\d|o\d(-|$)|chatgpt-|ft:gpt-": "openai",
    r"gemini-": "google",
    r"deepseek-(chat|reasoner|flash|v\d+-(flash|pro))$": "deepseek",
}


def price_of(model: Model) -> Price:
    own: Price | None = getattr(model, "price", None)
    return own or partial(cost, model.name)


def stated(rates: Sequence[float]) -> Price:
    """From dollars for a million tokens: input, output, and optionally cache reads and writes."""
    inputs, outputs, reads, writes = (*rates, rates[0], rates[0])[:4]

    def price(usage: Usage) -> float:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        fresh = max(usage.input_tokens - read - written, 0)
        return (
            fresh * inputs + usage.output_tokens * outputs + read * reads + written * writes
        ) / 1e6

    return price


def cost(name: str, usage: Usage, url: str = "") -> float | None:
    """Dollars at the provider that `url` addresses, or None if the price is not known."""
    return _cost(name, usage, url, int(time.time() / 60))  # some prices change with the hour


@lru_cache(maxsize=1024)
def _cost(name: str, usage: Usage, url: str, minute: int) -> float | None:
    """The tables take longer over one sum than the rest of a turn takes to record."""
    calculation = _calculate(name, usage, url)
    return None if calculation is None else float(calculation.total_price)


@lru_cache
def context_window(name: str, url: str = "") -> int:
    calculation = _calculate(name, Usage(), url)
    return (calculation and calculation.model.context_window) or 0


def _calculate(name: str, usage: Usage, url: str) -> Any:
    name = name.removeprefix("openai:").removeprefix("models/")
    if not (provider := _provider(name, url)):
        return None
    import genai_prices

    try:
        found = genai_prices.calc_price(
            genai_prices.Usage(**vars(usage)), name, provider_id=provider
        )
    except LookupError:
        return None
    return found if _is_priced(name, provider) else None


@lru_cache
def _is_priced(name: str, provider: str) -> bool:
    """The tables list some models, such as routers, with no price at all."""
    import genai_prices

    some = genai_prices.Usage(input_tokens=1000, output_tokens=1000)
    paid = genai_prices.calc_price(some, name, provider_id=provider).total_price > 0
    return paid or name.endswith(":free")


@lru_cache
def _provider(name: str, url: str) -> str:
    if url and not endpoints.is_local(url):
        from genai_prices.data import providers

        known = "https://api.openai.com" if endpoints.is_openai_itself(url) else url
        for provider in providers:
            if re.match(provider.api_pattern, known):
                return str(provider.id)
    return next((seller for pattern, seller in _SOLD_BY.items() if re.match(pattern, name)), "")
