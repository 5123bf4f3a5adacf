"""Builds the Markdown report and its citations from a checked draft.

Every link in it is made here, from a stored passage. Whatever a model or a page wrote stays text.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from agentrt.agents.research.citations.check import faults
from agentrt.agents.research.state import AgentState, Claim
from agentrt.core.text import count, one_line, printable
from agentrt.sources.passages import Passage

HEADINGS = (
    "Executive Summary",
    "Key Findings",
    "Analysis",
    "Limitations & Open Questions",
    "Sources",
)
QUOTE_WORDS = 60
# Code spans stay. So do bare addresses, as code, since many viewers would turn them into links.
_VERBATIM = re.compile(
    r"(?i)`([^`]+)`|((?:\b[a-z][a-z0-9+.-]{1,20}://|\bwww\.|\bmailto:|"
    r"\b[\w.+-]{1,64}@(?=[\w-]+\.))[^\s`]*[\w/])"
)
_SPECIAL = re.compile(r"[\\`*\[\]<~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")


def as_text(text: str) -> str:
    """One line of Markdown that shows as exactly this text."""
    pieces = _VERBATIM.split(" ".join(printable(text).split()))
    line = ""
    for position, piece in enumerate(pieces):
        if piece and position % 3:
            line += f"{' ' if line.endswith('`') else ''}`{piece}`"
        elif piece:
            line += _SPECIAL.sub(r"\\\g<0>", piece)
    return re.sub(r"^(\d{1,9}(?=[.)] )|(?=[#>+=|-]))", r"\1\\", line)


class Report:
    most_missing = 10  # lines on what could not be read or done
    no_limitations = "None noted."

    def __init__(self, state: AgentState) -> None:
        assert state.draft
        self._state, self._draft = state, state.draft
        self._verdicts = {verdict.claim: verdict for verdict in state.critique}
        self._kept = [verdict for verdict in state.critique if not verdict.failed]
        # Two rows of one passage are two sources, each with its own place.
        self._evidence = {v.claim: self._located(v.claim) for v in self._kept}
        self._cited = list(dict.fromkeys(p for found in self._evidence.values() for p in found))
        self._numbers = {passage: number for number, passage in enumerate(self._cited, 1)}

    def _located(self, claim: Claim) -> list[Passage]:
        return [one.at(self._subject(claim, one)) for one in self._state.evidence(claim)]

    def _subject(self, claim: Claim, passage: Passage) -> str:
        """The words by which to find what a claim uses of a passage."""
        return claim.text

    def result(self) -> dict[str, Any]:
        removed = [
            {"claim": v.claim.text, "verdict": v.verdict, "reason": v.reason}
            for v in self._state.critique
            if v.failed
        ]
        return {
            "output": self.markdown(),
            "report": True,
            "citations": self.citations(),
            "removed": removed,
        }

    def citations(self) -> list[dict[str, Any]]:
        return [
            {
                "claim": verdict.claim.text,
                "source": passage.source,
                "quote": passage.text,
                "verdict": verdict.verdict,
                "number": self._numbers[passage],
                "passage": passage.id,
                "title": passage.title,
                "heading": passage.heading,
                "place": passage.place,
                "link": passage.link(self._quote(passage)),
            }
            for verdict in self._kept
            for passage in self._evidence[verdict.claim]
        ]

    def markdown(self) -> str:
        draft, translated = self._draft, self._draft.translated_headings
        is_translated = len(translated) == len(HEADINGS) and all(map(self._harmless, translated))
        headings = map(as_text, translated) if is_translated else HEADINGS
        sections = (
            *self._body(),
            "\n".join(f"- {as_text(line)}" for line in self._limitations()) or self.no_limitations,
            "\n".join(map(self._source, self._cited)),
        )
        title = draft.title if self._harmless(draft.title) else one_line(self._state.question, 150)
        return "\n\n".join([
            f"# {as_text(title)}",
            *(f"## {heading}\n\n{body}" for heading, body in zip(headings, sections, strict=True)),
            "\n".join(f"[{self._numbers[p]}]: {p.link(self._quote(p))}" for p in self._cited),
            f"---\n\n{self._tally()}\n",
        ])  # fmt: skip

    def _body(self) -> tuple[str, str, str]:
        """The summary, the key findings and the analysis."""
        findings = (f"- {sentence}" for sentence in self._sentences(self._draft.key_findings))
        paragraphs = (" ".join(self._sentences(part)) for part in self._draft.analysis)
        return (
            " ".join(self._sentences(self._draft.summary)) or "See the key findings.",
            "\n".join(findings) or "See the summary.",
            "\n\n".join(filter(None, paragraphs)) or "None.",
        )

    def _sentences(self, claims: Iterable[Claim]) -> Iterator[str]:
        for claim in claims:
            if not (verdict := self._verdicts[claim]).failed:
                marks = " ".join(f"[[{self._numbers[p]}]]" for p in self._evidence[claim])
                caveat = {
                    "unjudged": " *(unjudged)*",
                    "unconfirmed": f" *(unconfirmed: {as_text(verdict.reason)})*",
                }
                yield f"{self._sentence(claim)} {marks}{caveat.get(verdict.verdict, '')}"

    def _sentence(self, claim: Claim) -> str:
        return as_text(claim.text)

    def _harmless(self, text: str, but: str = "") -> bool:
        """Text without a citation may bring in no figure, quotation or address of its own."""
        given: list[Passage | str] = [self._state.question, self._state.today]
        return any(
            not any(fault.vetoes and fault.about != but for fault in faults(text, evidence))
            for evidence in (given, [*self._state.passages, *given])  # the first is much quicker
        )

    def _limitations(self) -> list[str]:
        missing, most = list(dict.fromkeys(self._state.missing)), self.most_missing
        more = (
            [f"And {len(missing) - most} more: `agentrt inspect` lists them."]
            if missing[most:]
            else []
        )
        # A limitation is often that some year is not in the evidence.
        stated = [line for line in self._draft.limitations if line.strip()]
        kept = [line for line in stated if self._harmless(line, but="date")]
        if left_out := len(stated) - len(kept):
            kept.append(
                f"{count(left_out, 'more limitation')} had a figure or quotation that is in no "
                "source, and can be read with `agentrt inspect`."
            )
        return [*kept, *missing[:most], *more]

    def _quote(self, passage: Passage) -> str:
        cited_by = (claim for claim, cited in self._evidence.items() if passage in cited)
        subjects = [self._subject(claim, passage) for claim in cited_by]
        if not passage.rows_from:
            return passage.quote(" ".join(subjects), QUOTE_WORDS)
        rows = (row for one in subjects for row in passage.quote(one, QUOTE_WORDS).split("\n"))
        return "\n".join(dict.fromkeys(rows))

    def _source(self, passage: Passage) -> str:
        quote, indent = self._quote(passage), " " * len(f"{self._numbers[passage]}. ")
        rows = quote.split("\n") if passage.rows_from else [quote]
        quoted = "  \n".join(f"{indent}> {as_text(row)}" for row in rows)
        return f"{self._source_line(passage, passage.place)}\n{quoted}"

    def _source_line(self, passage: Passage, place: str) -> str:
        number, source = self._numbers[passage], passage.source
        origin = urlsplit(source).hostname if "://" in source else PurePosixPath(source).name
        return f"{number}. [{as_text(place.replace('`', ''))}][{number}] ({as_text(origin or '')})"

    def _tally(self) -> str:
        verdicts = [verdict.verdict for verdict in self._state.critique]
        outcomes = {
            "supported": "supported (passed by code, then by a model as critic)",
            "unconfirmed": "unconfirmed (passed, but on passages that do not name the subject)",
            "unjudged": "unjudged (passed by code only)",
            "unsupported": "removed as unsupported",
            "vetoed": "removed for a citation, figure or quotation that did not match",
        }
        parts = [
            f"{verdicts.count(verdict)} {words}"
            for verdict, words in outcomes.items()
            if verdict in verdicts
        ]
        return f"{count(len(verdicts), 'claim')} checked: {'; '.join(parts)}."
