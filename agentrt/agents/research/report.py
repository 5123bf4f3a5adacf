"""Builds the Markdown report and its citations from a checked draft.

Every link in it is made here, from a stored passage. Whatever a model or a page wrote stays text.
"""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from agentrt.agents.research import quoting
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
MOST_MISSING = 10
_NO_MODEL_NAMED = "No language model was used (`--model none`)."
_NO_MODEL = (
    f"{_NO_MODEL_NAMED} These are the passages that best match the question's words, quoted as "
    "they stand, best first. Nothing has judged whether they answer it."
)
_NEAREST = "These passages match only the question's other words."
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
        # Two rows of one passage are two sources, each with its own place.
        self._evidence = {v.claim: self._located(v.claim) for v in self._kept}
        self._cited = list(dict.fromkeys(p for found in self._evidence.values() for p in found))
        self._numbers = {passage: number for number, passage in enumerate(self._cited, 1)}

    def _located(self, claim: Claim) -> list[Passage]:
        about = self._state.question if self._state.quotes_only else claim.text
        return [passage.at(about) for passage in self._state.evidence(claim)]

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
        if quotes_only and (lacking := quoting.unanswered(self._state)):
            sections = (
                f"{as_text(lacking)} They probably do not answer the question. {_NO_MODEL_NAMED}",
                "None.",
                f"{_NEAREST}\n\n{sections[2]}",
                *sections[3:],
            )
        title = draft.title if self._harmless(draft.title) else one_line(self._state.question, 150)
        return "\n\n".join([
            f"# {as_text(title)}",
            *(f"## {heading}\n\n{body}" for heading, body in zip(headings, sections, strict=True)),
            "\n".join(f"[{self._numbers[p]}]: {p.link(self._quote(p))}" for p in self._cited),
            f"---\n\n{self._tally()}\n",
        ])  # fmt: skip

    def _sentences(self, claims: Iterable[Claim]) -> list[str]:
        sentences = []
        for claim in claims:
            if not (verdict := self._verdicts[claim]).failed:
                marks = " ".join(f"[[{self._numbers[p]}]]" for p in self._evidence[claim])
                text = as_text(claim.text)
                if verdict.verdict == "quoted":
                    lines = filter(None, map(as_text, claim.text.split("\n")))
                    text = "“" + "  \n  ".join(lines) + "”"
                caveat = {
                    "unjudged": " *(unjudged)*",
                    "unconfirmed": f" *(unconfirmed: {as_text(verdict.reason)})*",
                }
                sentences.append(f"{text} {marks}{caveat.get(verdict.verdict, '')}")
        return sentences

    def _harmless(self, text: str, but: str = "") -> bool:
        """Text without a citation may bring in no figure, quotation or address of its own."""
        given = [self._state.question, self._state.today]
        return any(
            not any(fault.vetoes and fault.about != but for fault in faults(text, evidence))
            for evidence in (given, [*self._state.passages, *given])  # the first is much quicker
        )

    def _limitations(self) -> list[str]:
        missing = list(dict.fromkeys(self._state.missing))
        most = MOST_MISSING // 2 if self._state.quotes_only else MOST_MISSING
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
        claims = [claim.text for claim, cited in self._evidence.items() if passage in cited]
        if passage.rows_from and len(claims) > 1:
            lines = (line for c in claims for line in passage.quote(c, QUOTE_WORDS).split("\n"))
            return "\n".join(dict.fromkeys(lines))
        about = (
            self._state.question
            if passage.rows_from and self._state.quotes_only
            else " ".join(claims)
        )
        return passage.quote(about, QUOTE_WORDS)

    def _source(self, passage: Passage) -> str:
        number = self._numbers[passage]
        origin = (
            urlsplit(passage.source).hostname
            if "://" in passage.source
            else PurePosixPath(passage.source).name
        )
        place = passage.place
        if self._state.quotes_only and len(place.split()) > 20:
            place = " ".join([*place.split()[:7], "…", *place.split()[-12:]])
        line = f"{number}. [{as_text(place.replace('`', ''))}][{number}] ({as_text(origin or '')})"
        if self._state.quotes_only:
            return line
        quote, indent = self._quote(passage), " " * len(f"{number}. ")
        rows = quote.split("\n") if passage.rows_from else [quote]
        return f"{line}\n" + "  \n".join(f"{indent}> {as_text(row)}" for row in rows)

    def _tally(self) -> str:
        verdicts = [verdict.verdict for verdict in self._state.critique]
        if self._state.quotes_only:
            return (
                f"{count(verdicts.count('quoted'), 'quote')}, each matched word for "
                "word to its stored passage."
            )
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
