"""Builds the Markdown report and its citations from a checked draft.

Every link in it is made here, from a stored passage. Whatever a model or a page wrote stays text.
"""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from agentrt.agents.research.checking import check_claim
from agentrt.agents.research.state import AgentState, Claim
from agentrt.core.text import count, one_line, printable
from agentrt.sources.passages import Passage
from agentrt.sources.words import excerpt

HEADINGS = (
    "Executive Summary",
    "Key Findings",
    "Analysis",
    "Limitations & Open Questions",
    "Sources",
)
QUOTE_WORDS = 60
MOST_MISSING = 10
_NO_MODEL = (
    "No language model was used (`--model none`). These are the passages that best match the "
    "question's words, quoted as they stand, best first. Nothing has judged whether they answer it."
)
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
    def __init__(self, state: AgentState) -> None:
        assert state.draft
        self._state, self._draft = state, state.draft
        self._verdicts = {verdict.claim: verdict for verdict in state.critique}
        self._kept = [verdict for verdict in state.critique if not verdict.failed]
        self._cited = state.evidence(*(verdict.claim for verdict in self._kept))
        self._numbers = {passage.id: number for number, passage in enumerate(self._cited, 1)}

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
                "number": self._numbers[passage.id],
                "passage": passage.id,
                "title": passage.title,
                "heading": passage.heading,
                "place": passage.place,
                "link": passage.link(self._quote(passage)),
            }
            for verdict in self._kept
            for passage in self._state.evidence(verdict.claim)
        ]

    def markdown(self) -> str:
        draft, quotes_only = self._draft, self._state.quotes_only
        translated = draft.translated_headings
        headings = (
            map(as_text, translated)
            if len(translated) == len(HEADINGS) and all(map(self._harmless, translated))
            else HEADINGS
        )
        sections = (
            _NO_MODEL
            if quotes_only
            else " ".join(self._sentences(draft.summary)) or "See the key findings.",
            "\n".join(f"- {sentence}" for sentence in self._sentences(draft.key_findings))
            or "See the summary.",
            "\n\n".join(filter(None, (" ".join(self._sentences(part)) for part in draft.analysis)))
            or ("None, since that takes a model." if quotes_only else "None."),
            "\n".join(f"- {as_text(line)}" for line in self._limitations())
            or (
                "A quote may match the words and still not answer."
                if quotes_only
                else "None noted."
            ),
            "\n".join(map(self._source, self._cited)),
        )
        title = draft.title if self._harmless(draft.title) else one_line(self._state.question, 150)
        return "\n\n".join([
            f"# {as_text(title)}",
            *(f"## {heading}\n\n{body}" for heading, body in zip(headings, sections, strict=True)),
            "\n".join(f"[{self._numbers[p.id]}]: {p.link(self._quote(p))}" for p in self._cited),
            f"---\n\n{self._tally()}\n",
        ])  # fmt: skip

    def _sentences(self, claims: Iterable[Claim]) -> list[str]:
        sentences = []
        for claim in claims:
            if not (verdict := self._verdicts[claim]).failed:
                marks = " ".join(f"[[{self._numbers[p.id]}]]" for p in self._state.evidence(claim))
                text = as_text(claim.text)
                if verdict.verdict == "quoted":
                    lines = filter(None, map(as_text, claim.text.split("\n")))
                    text = "“" + "  \n  ".join(lines) + "”"
                sentences.append(
                    f"{text} {marks}{' *(unjudged)*' if verdict.verdict == 'unjudged' else ''}"
                )
        return sentences

    def _harmless(self, text: str) -> bool:
        """Text without a citation may bring in no figure, quotation or address of its own."""
        return not check_claim(
            text, [*self._state.passages, self._state.question, self._state.today]
        ).vetoes

    def _limitations(self) -> list[str]:
        missing = list(dict.fromkeys(self._state.missing))
        most = 3 if self._state.quotes_only else MOST_MISSING
        more = (
            [f"And {len(missing) - most} more: `agentrt inspect` lists them."]
            if missing[most:]
            else []
        )
        return [*filter(self._harmless, self._draft.limitations), *missing[:most], *more]

    def _quote(self, passage: Passage) -> str:
        claims = " ".join(v.claim.text for v in self._kept if passage.id in v.claim.passages)
        return excerpt(passage.text, claims, QUOTE_WORDS)

    def _source(self, passage: Passage) -> str:
        number = self._numbers[passage.id]
        origin = (
            urlsplit(passage.source).hostname
            if "://" in passage.source
            else PurePosixPath(passage.source).name
        )
        place = passage.place
        if self._state.quotes_only and len(place.split()) > 20:
            place = " ".join([*place.split()[:7], "…", *place.split()[-12:]])
        line = f"{number}. [{as_text(place.replace('`', ''))}][{number}] ({as_text(origin or '')})"
        return (
            line
            if self._state.quotes_only
            else f"{line}\n{' ' * len(f'{number}. ')}> {as_text(self._quote(passage))}"
        )

    def _tally(self) -> str:
        verdicts = [verdict.verdict for verdict in self._state.critique]
        if self._state.quotes_only:
            return (
                f"{count(verdicts.count('quoted'), 'quote')}, each matched word for "
                "word to its stored passage."
            )
        outcomes = {
            "supported": "supported (passed by code, then by a model as critic)",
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
