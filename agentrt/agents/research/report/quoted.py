"""The report of a run without a model, whose claims are quotations."""

from collections.abc import Iterable

from agentrt.agents.research.draft import Claim
from agentrt.agents.research.report import markup
from agentrt.agents.research.report.layout import Report
from agentrt.agents.research.report.markup import as_text
from agentrt.agents.research.search import lacking
from agentrt.core.text import count
from agentrt.sources.passages import Passage

_NO_MODEL = "No language model was used (`--model none`)."
_UNJUDGED = (
    "These are the passages that best match the question's words, quoted as they stand, best "
    "first. Nothing has judged whether they answer it."
)


class QuotesReport(Report):
    most_missing = 5
    quotes_in_sources = False

    def _subject(self, claim: Claim, passage: Passage) -> str:
        """A table's quote holds its header too, which would match every row."""
        return self._state.question if passage.anchors or passage.rows_from else claim.text

    def _body(self) -> tuple[str, str, str]:
        best, others = self._draft.summary + self._draft.key_findings, self._draft.analysis
        further = self._quotes(claim for paragraph in others for claim in paragraph)
        if not best:
            absent = as_text(lacking(self._state.absent))
            return (
                f"{absent} They probably do not answer the question. {_NO_MODEL}",
                "",
                f"These passages match only the question's other words.\n\n{further}",
            )
        return f"{_NO_MODEL} {_UNJUDGED}", self._quotes(best), further

    def _quotes(self, claims: Iterable[Claim]) -> str:
        blocks = []
        for claim in claims:
            (passage,) = self._sources.of(claim)
            place = " › ".join(dict.fromkeys([*passage.trail[:1], *passage.trail[-1:]]))
            heading = as_text(" ".join(place.split()[-12:]))
            blocks.append(f"### {heading} {self._sources.marks(claim)}")
            blocks.append(markup.quotation(passage, claim.text))
        return "\n\n".join(blocks)

    def _caveats(self) -> list[str]:
        return (
            [] if self._draft.limitations else ["A quote may match the words and still not answer."]
        )

    def _tally(self) -> str:
        quoted = count(len(self._draft.claims), "quote")
        return f"{quoted}, each matched word for word to its stored passage."
