"""Plants errors in the model-written claims of data/claims.jsonl."""

import json
import re
from pathlib import Path

CASES = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "data/claims.jsonl").read_text().splitlines()
]
WORDS = {
    "two": "six",
    "four": "nine",
    "five": "eight",
    "six": "two",
    "seven": "eight",
    "fifteen": "fifty",
    "thirty": "forty",
}
MONTHS = {
    "March": "April",
    "June": "July",
    "September": "October",
    "August": "May",
    "November": "December",
}


def with_changed_numbers(claim):
    """One variant for each way of changing each figure that the claim takes from its passage."""
    for found in re.finditer(r"(?<![A-Za-z\d])\d+(?!\d)", claim):
        digits = found[0]
        for other in {str(int(digits) + 1), digits[::-1], f"9{digits}"}:
            if int(other) != int(digits):
                yield claim[: found.start()] + other + claim[found.end() :]
    for word, other in (WORDS | MONTHS).items():
        if (changed := re.sub(rf"(?<![Tt]he )\b{word}\b", other, claim)) != claim:
            yield changed


def planted():
    """(kind, claim, passage) for faithful claims and for each kind of error."""
    for case in CASES:
        for claim in case["paraphrases"]:
            yield "faithful", claim, case["passage"]
            yield from (
                ("number", changed, case["passage"]) for changed in with_changed_numbers(claim)
            )
        for left, right in ('""', "“”", "«»", "「」"):
            yield "quote", f"The source says {left}{case['misquote']}{right}.", case["passage"]
