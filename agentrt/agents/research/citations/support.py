"""Which passages a sentence needs, and whether they are about its subject at all.

A model cites all that it has read, and a lenient critic approves a figure that stands in any of it.
"""

import re
from collections.abc import Sequence

from agentrt.agents.research.citations.check import NAME, faults, is_translation
from agentrt.sources.dates import MONTHS
from agentrt.sources.passages import Passage
from agentrt.sources.words import STOP_WORDS, stem, stems, tokens, words

LEAST_SHARE = 0.2  # of a sentence's words, which a passage must add if it adds no figure or name


def needed(claim: str, question: str, passages: Sequence[Passage]) -> list[Passage]:
    """In their order, without those that neither add to the others nor confirm them."""
    own = stems(claim).keys()
    names = stems(" ".join(NAME.findall(claim))).keys()
    shared = {passage: own & stems(passage.context).keys() for passage in passages}
    kept = list(passages)
    for passage in sorted(passages, key=lambda one: (len(shared[one]), -passages.index(one))):
        others = [other for other in kept if other is not passage]
        adds = shared[passage].difference(*(shared[other] for other in others))
        if (
            others
            and not adds & names
            and len(adds) < max(2, LEAST_SHARE * len(own))
            and not is_translation(claim, passage.text)
            and not _confirms(claim, question, passage, others)
            and _unnamed(claim, question, others) == _unnamed(claim, question, kept)
            and _missing(claim, others) <= _missing(claim, kept)
        ):
            kept = others
    return kept


def _confirms(claim: str, question: str, passage: Passage, others: Sequence[Passage]) -> bool:
    """It is from another source, and has the whole claim by itself."""
    return (
        all(other.source != passage.source for other in others)
        and not any(faults(claim, [passage]))
        and not _unnamed(claim, question, [passage])
    )


def _missing(claim: str, passages: Sequence[Passage]) -> set[str]:
    return {fault.reason for fault in faults(claim, passages) if fault.about != "wording"}


def unconfirmed(claim: str, question: str, passages: Sequence[Passage]) -> str:
    """Why a critic's approval is not enough, if it is not.

    A sentence's subject is what it takes from the question. An ordinary word may have a synonym
    in the source, so only a name, a compound, or most of those words together, count as missing.
    """
    if any(is_translation(claim, passage.text) for passage in passages):
        return ""
    if absent := _unnamed(claim, question, passages):
        return f"no cited passage mentions {absent}"
    # Against evidence that says nothing, each of its figures is a fault.
    figures = {fault.reason for fault in faults(claim, ["-"]) if fault.about == "figure"}
    giving = [passage for passage in passages if figures - _missing(claim, [passage])]
    if giving and (absent := _unnamed(claim, question, giving)):
        return f"no passage with its figure mentions {absent}"
    return ""


def _unnamed(claim: str, question: str, passages: Sequence[Passage]) -> str:
    text = " ".join(
        f"{passage.source} {passage.publisher} {passage.context}" for passage in passages
    )
    found, asked = f" {' '.join(tokens(text))} ", f" {' '.join(tokens(question))} "
    squeezed = re.sub(r"[\W_]", "", text.casefold())

    def is_named(word: str) -> bool:
        letters = re.sub(r"[\W_]", "", word)
        forms = [stem(word), word[:3]] if word.title() in MONTHS else [stem(word)]
        return any(f" {form} " in found for form in forms) or (
            len(letters) > 2 and letters in squeezed
        )

    subject = [
        word
        for word in dict.fromkeys(words(claim))
        if f" {stem(word)} " in asked and word not in STOP_WORDS and re.search(r"[^\W\d]", word)
    ]
    # A sentence's first word is a name too, if the question writes it as one.
    names = set(words(" ".join(NAME.findall(claim) + NAME.findall(question))))
    absent = [word for word in subject if not is_named(word)]
    telling = [word for word in absent if word in names or "-" in word]
    return ", ".join(telling or (absent if len(absent) > len(subject) / 2 else []))
