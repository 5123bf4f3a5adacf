"""The numbered sources of a report, and how far a claim's sources are independent."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations
from typing import Any

from agentrt.agents.research.draft import Claim
from agentrt.agents.research.report import markup
from agentrt.agents.research.report.markup import as_text
from agentrt.agents.research.state import AgentState
from agentrt.sources import versions
from agentrt.sources.passages import Passage

QUOTE_WORDS = 60
Say = Callable[[str], str]  # code's words, in the report's language


class Sources:
    def __init__(
        self, state: AgentState, claims: Sequence[Claim], subject: Callable[[Claim, Passage], str]
    ) -> None:
        """`subject` gives the words by which to find what a claim uses of a passage."""
        self._cited_by: dict[Passage, list[Claim]] = {}
        self._of: dict[Claim, list[Passage]] = {}
        for claim in claims:
            # Two rows of one passage are two sources, each with its own place.
            self._of[claim] = [one.at(subject(claim, one)) for one in state.evidence(claim)]
            for passage in self._of[claim]:
                self._cited_by.setdefault(passage, []).append(claim)
        self.numbers = {passage: number for number, passage in enumerate(self._cited_by, 1)}
        self._namesakes = Counter({one.source: one.origin for one in self.numbers}.values())
        self._subject, self.quote = subject, cache(self._quote)

    def of(self, claim: Claim) -> list[Passage]:
        return self._of[claim]

    def marks(self, claim: Claim) -> str:
        return " ".join(f"[[{self.numbers[passage]}]]" for passage in self._of[claim])

    def citation(self, passage: Passage) -> dict[str, Any]:
        return {
            "source": passage.source,
            "quote": passage.text,
            "number": self.numbers[passage],
            "passage": passage.id,
            "title": passage.title,
            "heading": passage.heading,
            "place": passage.place,
            "link": passage.link(self.quote(passage)),
            "date": passage.date,
            "publisher": passage.publisher,
        }

    def _quote(self, passage: Passage) -> str:
        subjects = [self._subject(claim, passage) for claim in self._cited_by[passage]]
        quotes = [passage.quote(subject, QUOTE_WORDS) for subject in subjects]
        if passage.rows_from:
            return "\n".join(dict.fromkeys(row for one in quotes for row in one.split("\n")))
        # From the first to the last, so that it bears out each sentence that cites it.
        spans = [(start := passage.text.index(one), start + len(one)) for one in quotes]
        return passage.text[min(spans)[0] : max(end for _, end in spans)]

    def _name(self, passage: Passage) -> str:
        """Of its site or its file, with the folder if another cited file has the same name."""
        is_ambiguous = self._namesakes[passage.origin] > 1 and "://" not in passage.source
        return "/".join(passage.source.split("/")[-2:]) if is_ambiguous else passage.origin

    def entry(self, passage: Passage, say: Say, *, quoted: bool) -> str:
        number, (kind, position) = self.numbers[passage], passage.position
        place = " › ".join([*passage.trail, *([f"{say(kind)} {position}"] if kind else [])])
        if not quoted and len(words := place.split()) > 20:
            place = " ".join([*words[:7], "…", *words[-12:]])
        about = dict.fromkeys(filter(None, [passage.publisher, self._name(passage), passage.date]))
        line = (
            f"{number}. [{as_text(place.replace('`', ''))}][{number}] ({as_text(', '.join(about))})"
        )
        if passage.newer:
            line += f" *({as_text(say('a newer version'))}: {as_text(passage.newer)})*"
        quote = markup.quotation(passage, self.quote(passage)).split("\n") if quoted else []
        return "\n".join([line, *(" " * len(f"{number}. ") + row for row in quote)])

    def definitions(self) -> str:
        return "\n".join(f"[{n}]: {p.link(self.quote(p))}" for p, n in self.numbers.items())


def thinness(passages: Sequence[Passage]) -> str:
    """Why these count as a single source, if they do. A source is a file, or a site of the web."""
    if (
        len({p.origin.removeprefix("www.") if "://" in p.source else p.source for p in passages})
        < 2
    ):
        return "one source"
    pairs = combinations(passages, 2)
    return "copies of one text" if all(versions.is_reprint(*pair) for pair in pairs) else ""
