"""Figures that a writer worked out, as in "26 metres [= 47 - 21]". Code does the arithmetic."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

from agentrt.agents.research.citations.figures import Fault
from agentrt.agents.research.citations.numbers import Number, located, plain

# Only arithmetic, so that SQL's `parameter [= value]` stays text. Round brackets count too, since
# that is how a report shows a formula that has been checked.
_SIGNS, _REST = r"+\-−–*/×x÷^", r"\d\s.,()%$€£¥"
FORMULA = re.compile(
    rf" ?[\[(]`?=((?=[{_REST}]*\d[\s%)]*[{_SIGNS}])[{_REST}{_SIGNS}]{{1,200}})`?[\])]"
)
REACH = 40  # characters between a figure and its formula
# What a formula may multiply or divide by without a source: counts, and conversions of units.
CONSTANTS = {*range(1, 13), 24, 52, 60, 100, 365, 3600, 86_400} | {
    base**power for base in (1000, 1024) for power in (1, 2, 3, 4)
}
_PYTHON = str.maketrans("−–×x÷", "--**/", "$€£¥")
_OPERATORS: dict[type, Callable[..., Decimal]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.Pow: operator.pow, ast.USub: operator.neg,
    ast.Invert: lambda percentage: percentage / 100,  # 20% is parsed as ~20
}  # fmt: skip
Check = Callable[[str], list[Fault]]  # of a text's figures, against the evidence


def split(claim: str, language: str, check: Check) -> tuple[str, list[Fault]]:
    """The claim without its derived figures, and what is wrong with those."""
    faults: list[Fault] = []
    rest, *pieces = FORMULA.split(claim)
    done = ""
    for formula, following in zip(pieces[::2], pieces[1::2], strict=True):
        figures = [_apart(*one) for one in located(rest, language) if len(rest) - one[1] <= REACH]
        if figures:
            found = [(_faults(formula, rest, *one, check), one) for one in reversed(figures)]
            # Words may come between, with a year in them: "26 metres in 2023 [= 47 - 21]".
            own, (start, end, _) = next((pair for pair in found if not pair[0]), found[0])
            faults += own
            rest = f"{rest[:start]} ; {rest[end:]}"
        else:
            faults.append(Fault(True, f"the formula {formula.strip()} follows no figure"))
        done, rest = f"{done}{rest} ; ", following
    return done + rest if pieces else claim, faults


def _apart(start: int, end: int, figure: Number) -> tuple[int, int, Number]:
    """30万 as 30 and its scale, which is how "30 million" is read."""
    if digits := re.fullmatch(r"(\d+(?:\.\d+)?) ?[^\W\d]+", figure.written):
        return (
            start,
            start + len(digits[1]),
            replace(figure, written=digits[1], digits=frozenset([digits[1]])),
        )
    return start, end, figure


def _faults(
    formula: str, text: str, start: int, end: int, figure: Number, check: Check
) -> list[Fault]:
    formula = " ".join(formula.split())
    source = re.sub(r"(?<=\d),(?=\d{3}(?!\d))|(?<![\d.,])0+(?=\d)", "", formula).translate(_PYTHON)
    source = re.sub(r"([\d.]+) ?%", r"(~\1)", source).replace("^", "**").strip()
    try:
        tree = ast.parse(source, mode="eval").body
        result = abs(_value(tree))
    except (SyntaxError, ArithmeticError, LookupError, MemoryError):
        return [Fault(True, f"the formula {formula} cannot be worked out")]
    result, *others = (result * factor for factor in _factors(tree, figure))
    # A sum of millions may be given in billions. Only a plain term can be checked for its scale.
    terms = _terms(tree.left if _is_mean(tree) else tree)  # type: ignore[attr-defined]
    is_plain_sum = len(terms) > 1 and all(isinstance(term, ast.Constant) for term in terms)
    shifts = (1, 1000, 10**6) if figure.scaled and is_plain_sum else (1,)
    fits = (by for by in shifts for one in (result, *others) if _is_rounding(figure, one / by))
    shift = next(fits, 0)
    scales = {
        Decimal(v) / Decimal(d) for v in figure.values for d in figure.digits if _is_size(v, d)
    }
    if not (shift or any(_is_rounding(figure, result / scale) for scale in scales)):
        gives = plain(Decimal(f"{result:.6g}")) if abs(result.adjusted()) < 20 else f"{result:.6g}"
        return [Fault(True, f"{formula} is {gives}, not {figure.written}")]
    # The terms of a sum have the unit and the scale of its result, so they are checked in them.
    before = re.search(r"\S* ?$", text[:start])
    around = (re.sub(r"\d", "", before[0] if before else ""), re.split(r"\d", text[end:])[0])
    faults, sourced = [], set()
    for number, is_term, may_be_constant in _operands(tree, is_term=bool(shift)):
        own = check(plain(number / shift).join(around) if is_term else plain(number))
        if shift > 1:  # with nothing in the formula to say so, the scale has to be certain
            own = [fault._replace(vetoes=True) for fault in own]
        if not any(fault.vetoes for fault in own):
            sourced.add(number)
        faults += [] if may_be_constant and number in CONSTANTS else own
    if any(fault.vetoes for fault in faults):
        return faults
    if not sourced:
        return [Fault(True, f"{formula} has no figure of its evidence")]
    if any(_adds_its_own(part, sourced) for part in ast.walk(tree)):
        return [Fault(True, f"{formula} adds a number that is not in its evidence")]
    return faults


def _terms(node: Any) -> list[Any]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return [*_terms(node.left), *_terms(node.right)]
    return [node]


def _adds_its_own(node: Any, sourced: set[Decimal]) -> bool:
    """Any number can be made of constants, as in 47 + 10 * 1. A sum may have only a single 1."""

    def is_sourced(term: Any) -> bool:
        return any(
            isinstance(one, ast.Constant) and _value(one) in sourced for one in ast.walk(term)
        )

    terms = _terms(node)
    return len(terms) > 1 and [_value(one) for one in terms if not is_sourced(one)] not in ([], [1])


def _is_size(*values: str) -> bool:
    """As opposed to a version such as 3.35.1, or nothing."""
    return all(value.count(".") < 2 and Decimal(value) for value in values)


def _value(node: Any) -> Decimal:
    if isinstance(node, ast.Constant):
        return Decimal(str(node.value))
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_value(node.operand))
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left), _value(node.right))
    raise LookupError


def _factors(tree: Any, figure: Number) -> tuple[int, ...]:
    """What the formula's value may be multiplied by to give the figure: a share is a percentage."""
    parts = list(ast.walk(tree))
    numbers = [part.value for part in parts if isinstance(part, ast.Constant)]
    percentages = sum(isinstance(part, ast.Invert) for part in parts)
    if percentages == len(numbers) or (percentages and figure.unit == "%" and 100 not in numbers):
        return (100,)
    divisors = [p.right for p in parts if isinstance(p, ast.BinOp) and isinstance(p.op, ast.Div)]
    if figure.unit != "%" or 100 in numbers or not divisors or _is_mean(tree):
        return (1,)
    # 3 / 12 may be a share, and 8.5 / 2 half of a percentage.
    return (100, 1) if all(getattr(one, "value", 0) in CONSTANTS for one in divisors) else (100,)


def _is_mean(node: Any) -> bool:
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)):
        return False
    signs = [type(inner.op) for inner in ast.walk(node.left) if isinstance(inner, ast.BinOp)]
    return set(signs) == {ast.Add} and getattr(node.right, "value", 0) == len(signs) + 1


def _operands(
    node: Any, *, is_term: bool, is_factor: bool = False
) -> Iterator[tuple[Decimal, bool, bool]]:
    """Each number, whether it is a term of the result, and whether it may be a constant."""
    if isinstance(node, ast.Constant):
        yield _value(node), is_term, is_factor or node.value == 1
    elif isinstance(node, ast.UnaryOp):
        yield from _operands(node.operand, is_term=is_term, is_factor=is_factor)
    elif _is_mean(node):
        yield from _operands(node.left, is_term=is_term)
    else:
        adds = isinstance(node.op, ast.Add | ast.Sub)
        for side in (node.left, node.right):
            yield from _operands(side, is_term=is_term and adds, is_factor=not adds)


def _is_rounding(figure: Number, exact: Decimal) -> bool:
    """To the last digit that is written, or after "about" to the last that is not a zero."""
    fraction = re.search(r"[.,](\d+)$", figure.written)
    for digits in (Decimal(one) for one in figure.digits if one.count(".") < 2):
        is_whole = not fraction or (digits == int(digits) and int(fraction[1]) != 0)
        places = 0 if is_whole or not fraction else len(fraction[1])
        if figure.hedged and digits:
            places = -int(digits.normalize().as_tuple().exponent)
        if abs(exact - digits) <= min(Decimal(1).scaleb(-places) / 2, digits / 5):
            return True
    return False


def shown(claim: str) -> str:
    """As a reader sees it."""

    def readable(found: re.Match[str]) -> str:
        formula = " ".join(found[1].replace("**", "^").split())
        return f" (`= {formula.translate(str.maketrans('*x/-', '××÷−'))}`)"

    return FORMULA.sub(readable, claim)
