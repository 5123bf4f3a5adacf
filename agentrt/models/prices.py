"""What a model costs and how much it can read, from the genai-prices tables."""

from functools import lru_cache
from typing import Any

from agentrt.core.budget import Price
from agentrt.core.messages import Model, Usage


def price_of(model: Model) -> Price:
    own: Price | None = getattr(model, "price", None)
    return own or (lambda usage: cost(model.name, usage))


def cost(name: str, usage: Usage) -> float | None:
    """Dollars, or None if the model's price is not known."""
    calculation = _calculate(name, usage)
    return None if calculation is None else float(calculation.total_price)


@lru_cache
def context_window(name: str) -> int:
    calculation = _calculate(name, Usage())
    return (calculation and calculation.model.context_window) or 0


def _calculate(name: str, usage: Usage) -> Any:
    import genai_prices

    if name.startswith("openai:"):
        name, provider = name.removeprefix("openai:"), "openai"
    elif "claude-" in name:  # Bedrock puts a region and the vendor in front
        provider = "aws" if "anthropic." in name else "anthropic"
    else:
        return None
    try:
        return genai_prices.calc_price(
            genai_prices.Usage(**vars(usage)), name, provider_id=provider
        )
    except LookupError:
        return None
