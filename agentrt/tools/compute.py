"""A calculator, a clock and a Python sandbox."""

import ast
import math
import operator
from collections.abc import Callable
from datetime import datetime
from difflib import get_close_matches
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from agentrt.core.errors import ToolError
from agentrt.core.text import clip
from agentrt.core.tool import tool

LARGEST_BITS = 10_000
PYTHON_SECONDS = 10
PYTHON_MEMORY = 256 * 2**20
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "round": lambda number, digits=None: round(number, digits and max(-400, min(digits, 400))),
    **{
        name: getattr(math, name)
        for name in "sqrt exp log log2 log10 sin cos tan asin acos atan floor ceil".split()
    },
}
_CONSTANTS = {"pi": math.pi, "e": math.e}


@tool(idempotent=True)
def calculate(expression: str) -> str:
    """Evaluate arithmetic exactly as written, such as 1000 * (1 + 0.05 / 12) ** (12 * 10).

    It has + - * / // % **, pi, e, abs, min, max, round, floor, ceil, sqrt, exp, log, sin, cos, tan.
    """
    if len(expression) > 2000:
        raise ToolError("The expression is longer than 2,000 characters. Use run_python.")
    try:
        value = _evaluate(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise ToolError(
            "That is not an arithmetic expression. Write numbers without separators or units."
        ) from None
    except (ArithmeticError, ValueError, TypeError) as error:
        raise ToolError(f"It cannot be computed: {error}.") from None
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _evaluate(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int() | float() as value):
            return value
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(operand))
        case ast.BinOp(op=op) if type(op) in _OPERATORS:
            left, right = _evaluate(node.left), _evaluate(node.right)
            if isinstance(op, ast.Pow) and left and right * math.log2(abs(left)) > LARGEST_BITS:
                raise OverflowError("the result is too large")
            result = _OPERATORS[type(op)](left, right)
            if isinstance(result, int) and result.bit_length() > LARGEST_BITS:
                raise OverflowError("the result is too large")
            return result
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(_evaluate, node.args))
    raise ToolError(
        f"{ast.unparse(node)} is not allowed. Use numbers without separators, "
        "operators and the listed functions."
    )


@tool(idempotent=True)
def current_time(zone: str = "UTC") -> str:
    """The date and time now in an IANA time zone, such as Asia/Tokyo."""
    zones = {name.lower(): name for name in available_timezones()}
    zones = {name.rpartition("/")[2]: full for name, full in sorted(zones.items())} | zones
    wanted = zone.strip().lower().replace(" ", "_")
    if wanted not in zones:
        near = dict.fromkeys(zones[name] for name in get_close_matches(wanted, zones))
        raise ToolError(f"There is no zone {zone}. Near names: {', '.join(near) or 'none'}.")
    now = datetime.now(ZoneInfo(zones[wanted]))
    return f"{now.isoformat(timespec='seconds')} ({now:%A}, {zones[wanted]})"


@tool(idempotent=True)
def run_python(code: str) -> str:
    """Run Python in a sandbox, and get what it prints and the value of its last expression.

    Nothing is kept between calls. There are no files, network or third-party packages, and no
    generators. It has math, json, re, datetime, decimal, statistics, collections and itertools.
    """
    import pydantic_monty as monty

    printed = monty.CollectString()
    limits: monty.ResourceLimits = {
        "max_feed_duration_secs": PYTHON_SECONDS,
        "max_total_sleep_secs": PYTHON_SECONDS,
        "max_memory": PYTHON_MEMORY,
    }
    try:
        with monty.Monty() as pool, pool.checkout(limits=limits) as session:
            value = session.feed_run(code, print_callback=printed)
    except monty.MontyError as error:
        raise ToolError(f"{clip(printed.output, 4000)}{error}") from None
    return printed.output + ("" if value is None else repr(value))
