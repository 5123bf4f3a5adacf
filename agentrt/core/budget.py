"""Arithmetic for the ceilings: what a call can cost at most, and how much of it fits."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from agentrt.core.messages import Request, Usage

Price = Callable[[Usage], float | None]

SHORTEST_REPLY = 1_000  # tokens; with less room than this a call is not worth its input
LONGEST_REPLY = 64_000  # tokens; a reply that is cut off gets twice the room, up to this
_PREAMBLE = 600  # tokens that a provider adds to explain tools or a schema


@dataclass(frozen=True)
class Reservation:
    max_tokens: int
    tokens: int
    dollars: float


def input_bound(request: Request) -> int:
    """The most input tokens a request can be billed for."""
    fixed = [request.system, request.schema]
    fixed += [tool.name + tool.description + tool.schema for tool in request.tools]
    preamble = _PREAMBLE if request.tools or request.schema else 0
    size = sum(len(text.encode(errors="replace")) for text in fixed)
    return preamble + size + sum(map(attrgetter("size"), request.messages))


def rounded_up(tokens: int) -> int:
    """By at most an eighth, so that requests of about one size can share a cached price."""
    step = 1 << max(tokens.bit_length() - 4, 0)
    return -(-tokens // step) * step


def worst_case(inputs: int, max_tokens: int, price: Price) -> Reservation:
    # Writing to the cache usually costs more than plain input, but at some providers less.
    ways = Usage(inputs, max_tokens, cache_write_tokens=inputs), Usage(inputs, max_tokens)
    return Reservation(max_tokens, inputs + max_tokens, max(price(way) or 0.0 for way in ways))


def shorten(wanted: Reservation, price: Price, tokens: float, dollars: float) -> Reservation | None:
    """The same call with the longest reply that `tokens` and `dollars` can cover, if any."""
    inputs = wanted.tokens - wanted.max_tokens
    reply = wanted.max_tokens
    while (reply := reply * 3 // 4) >= SHORTEST_REPLY:
        shorter = worst_case(inputs, reply, price)
        if shorter.tokens <= tokens and shorter.dollars <= dollars:
            return shorter
    return None
