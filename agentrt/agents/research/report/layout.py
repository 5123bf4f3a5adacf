"""The report's five sections. One that has nothing to say is left out."""

import re
from collections.abc import Iterable, Iterator
from heapq import nlargest
from typing import Any

from agentrt.agents.research.citations import formulas
from agentrt.agents.research.citations.check import faults
from agentrt.agents.research.draft import Claim, Paragraph, Table
from agentrt.agents.research.report import markup, notes
from agentrt.agents.research.report.markup import as_text
from agentrt.agents.research.report.sources import Sources, thinness
from agentrt.agents.research.report.standing import standing
from agentrt.agents.research.state import AgentState
from agentrt.core.caching import cached_property
from agentrt.core.text import one_line
from agentrt.sources import locales
from agentrt.sources.passages import Passage
from agentrt.sources.words import stems, words

HEADINGS = (
    "Executive Summary",
    "Key Findings",
    "Analysis",
    "Limitations & Open Questions",
    "Sources",
)
LIKELIEST = 8  # passages, against which text that cites none is checked
_FILLER = re.compile(r"(?i)\W*(none|n/?a|no limitations?)?( noted| identified)?\W*")
_NUMBERING = re.compile(r"^\W*\d{1,2}(\.\d{1,2})*[.)] +|^#+ *")


class Report:
    most_missing = 10  # lines on what could not be read or done
    quotes_in_sources = True

    def __init__(self, state: AgentState, *, notes: bool = True) -> None:
        """`notes` are code's remarks on the run. What marks a sentence is always there."""
        self._state, self._draft, self._has_notes = state, standing(state), notes
        self._verdicts = {verdict.claim: verdict for verdict in state.critique}
        self._sources = Sources(state, self._draft.claims, self._subject)
        self._said: dict[str, None] = {}

    def _subject(self, claim: Claim, passage: Passage) -> str:
        return claim.statement

    @cached_property
    def prose(self) -> str:
        """The report's own words, without code, whose language says nothing of the report's."""
        text = " ".join(claim.text for claim in self._draft.claims if not claim.cell)
        return re.sub(r"`[^`]*`", "", f"{text} {self._state.question}")

    @cached_property
    def language(self) -> str:
        return locales.language(self.prose)

    def phrases(self) -> list[str]:
        """All the words of code's own that the report has."""
        self.markdown()
        return list(self._said)

    def _say(self, phrase: str) -> str:
        self._said[phrase] = None
        return self._state.translations.get(phrase, phrase)

    def result(self) -> dict[str, Any]:
        citations = [
            {
                "claim": claim.statement,
                "verdict": self._verdicts[claim].verdict,
                "kind": "inference" if claim.inference else "fact",
            }
            | self._sources.citation(passage)
            for claim in self._draft.claims
            for passage in self._sources.of(claim)
        ]
        removed = [
            {"claim": v.claim.statement, "verdict": v.verdict, "reason": v.reason}
            for v in self._state.critique
            if v.failed
        ]
        report = {"output": self.markdown(), "report": True, "language": self.language}
        return report | {"citations": citations, "removed": removed}

    def markdown(self) -> str:
        entries = (
            self._sources.entry(passage, self._say, quoted=self.quotes_in_sources)
            for passage in self._sources.numbers
        )
        bodies = (*self._body(), _bullets(map(self._text, self._limitations())), "\n".join(entries))
        sections = (
            f"## {as_text(self._say(heading))}\n\n{body}"
            for heading, body in zip(HEADINGS, bodies, strict=True)
            if body
        )
        end = [f"---\n\n{as_text(self._say(self._tally()))}"] if self._has_notes else []
        return (
            _blocks(
                [f"# {self._text(self._title())}", *sections, self._sources.definitions(), *end]
            )
            + "\n"
        )

    def _title(self) -> str:
        title, state = self._draft.title, self._state
        names_subject = stems(title).keys() & stems(self.prose).keys()
        given = filter(None, [title if names_subject else "", one_line(state.restated, 150)])
        return next(filter(self._adds_no_fact, given), one_line(state.question, 150))

    def _text(self, written: str) -> str:
        return as_text(self._without_paths(written))

    def _without_paths(self, written: str) -> str:
        """A model is shown the documents' paths, and the reader only their names."""
        for path, name in self._paths.items() if "/" in written else ():
            written = written.replace(path, name)
        return written

    @cached_property
    def _paths(self) -> dict[str, str]:
        return {one.source: one.origin for one in self._state.passages if "://" not in one.source}

    def _body(self) -> tuple[str, str, str]:
        """The summary, the key findings and the analysis."""
        draft = self._draft
        return (
            " ".join(map(self._main_sentence, draft.summary)),
            _bullets(map(self._main_sentence, draft.key_findings)),
            _blocks([*map(self._paragraph, draft.analysis), *self._sections()]),
        )

    def _sections(self) -> Iterator[str]:
        for section in self._draft.sections:
            yield self._heading("###", section.heading)
            for part in section.parts:
                if len(section.parts) > 1 and part.subheading != section.heading:
                    yield self._heading("####", part.subheading)
                yield from map(self._paragraph, part.paragraphs)
                yield self._table(part.table) if part.table else ""

    def _heading(self, level: str, text: str) -> str:
        text = _NUMBERING.sub("", text).strip()
        return f"{level} {self._text(text)}" if text and self._adds_no_fact(text) else ""

    def _paragraph(self, claims: Paragraph) -> str:
        return " ".join(map(self._sentence, claims))

    def _table(self, table: Table) -> str:
        """The labels and the columns' names were checked with each cell."""
        subject = table.subject if self._adds_no_fact(table.subject) else ""
        rows = [
            [self._text(row.label), *(self._sentence(cell) if cell else "—" for cell in row.cells)]
            for row in table.rows
        ]
        return markup.table([self._text(name) for name in (subject, *table.columns)], rows)

    def _sentence(self, claim: Claim, thin: str = "") -> str:
        verdict = self._verdicts[claim]
        caveats = {"unjudged": "unjudged", "unconfirmed": f"unconfirmed: {verdict.reason}"}
        if not (claim.inference or thin) and self._thinness(claim) != "one source":
            thin = self._thinness(claim)
        labels = ["inference" * claim.inference, caveats.get(verdict.verdict, ""), thin]
        marks = "".join(f" *({as_text(self._say(label))})*" for label in labels if label)
        return f"{self._text(formulas.shown(claim.text))} {self._sources.marks(claim)}{marks}"

    def _main_sentence(self, claim: Claim) -> str:
        is_marked = not (claim.inference or self._is_all_thin)
        return self._sentence(claim, self._thinness(claim) if is_marked else "")

    def _thinness(self, claim: Claim) -> str:
        return thinness(self._sources.of(claim))

    @cached_property
    def _is_all_thin(self) -> bool:
        """Then that is said once, and not after each."""
        main = [c for c in (*self._draft.summary, *self._draft.key_findings) if not c.inference]
        return bool(main) and all(self._thinness(claim) == "one source" for claim in main)

    def _adds_no_fact(self, text: str, ignoring: str = "") -> bool:
        """Text without a citation may bring in no figure, quotation or address of its own."""
        given: list[Passage | str] = [self._state.question, self._state.today]

        def passes(evidence: list[Passage | str]) -> bool:
            return not any(
                fault.vetoes and fault.about != ignoring for fault in faults(text, evidence)
            )

        return not text.strip() or passes(given) or passes([*self._likeliest(text), *given])

    def _likeliest(self, text: str) -> list[Passage]:
        """To check each heading against all of a long report's passages would take seconds."""
        weights = {word: 10 if word[0].isdigit() else 1 for word in words(text)}

        def hits(passage: Passage) -> int:
            held = f"{passage.context} {passage.date}".casefold().replace(",", "")
            return sum(weight for word, weight in weights.items() if word in held)

        return nlargest(LIKELIEST, self._state.passages, key=hits)

    def _limitations(self) -> list[str]:
        stated = [line for line in self._draft.limitations if not _FILLER.fullmatch(line)]
        # A limitation is often that some year is not in the evidence.
        kept = [
            line
            for line in stated
            if self._adds_no_fact(self._without_paths(line), ignoring="date")
        ]
        remarks = [*notes.left_out(len(stated) - len(kept)), *self._notes()] * self._has_notes
        return [*kept, *map(self._say, [*self._caveats(), *remarks])]

    def _caveats(self) -> list[str]:
        if thinness(list(self._sources.numbers)) == "one source":
            return ["All of this rests on one source."]
        return ["Each of the main findings rests on one source."] * self._is_all_thin

    def _notes(self) -> list[str]:
        return [notes.GUIDED] * self._state.short + notes.missing(self._state, self.most_missing)

    def _tally(self) -> str:
        return notes.tally(self._state, len(self._draft.claims))


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _blocks(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))
