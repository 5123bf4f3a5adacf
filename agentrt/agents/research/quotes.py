"""Research without a language model: search, rank and quote. Nothing is written or judged."""

from dataclasses import replace

from agentrt.agents.research.citations.check import NAME
from agentrt.agents.research.findings import TaskResult
from agentrt.agents.research.report import Report, as_text
from agentrt.agents.research.search import MOST_PASSAGES, lacking, search
from agentrt.agents.research.state import AgentState, Claim, Draft, Verdict
from agentrt.core.context import Context
from agentrt.core.text import count, one_line
from agentrt.sources.passages import Passage
from agentrt.sources.words import stems

QUOTED_WORDS = 800  # in all, which keeps the whole report under 1,200
KEY_SHARE = 0.25  # of a question's words: if no source has that many, it is about something else
_NO_MODEL = "No language model was used (`--model none`)."
_UNJUDGED = (
    "These are the passages that best match the question's words, quoted as they stand, best "
    "first. Nothing has judged whether they answer it."
)


async def research(state: AgentState, ctx: Context) -> TaskResult:
    searched = await search([task.search for task in state.plan], ctx)
    return replace(searched, findings=_quotes(searched.passages, state.question))


def write(state: AgentState) -> AgentState:
    """From the passages, since after a change of model the findings may be paraphrases."""
    found = stems(" ".join(f"{p.source} {p.context}" for p in state.passages))
    absent = [word for stem, word in stems(state.question).items() if stem not in found]
    limitation = f"No quoted passage has these words of the question: {', '.join(absent[:12])}."
    quoted = _quotes(state.passages[:MOST_PASSAGES], state.question)
    draft = Draft(one_line(state.question, 150), (), quoted, (), (limitation,) if absent else ())
    if _is_unanswered(state):
        draft = replace(draft, key_findings=(), analysis=tuple((quote,) for quote in quoted))
    return replace(state, draft=draft, quotes_only=True)


def critique(state: AgentState) -> tuple[Verdict, ...]:
    def verdict(claim: Claim) -> Verdict:
        lines = claim.text.split("\n")
        if any(all(line in passage.text for line in lines) for passage in state.evidence(claim)):
            return Verdict(claim, "quoted")
        return Verdict(claim, "vetoed", "these are not the passage's words")

    assert state.draft
    return tuple(map(verdict, state.draft.claims))


def _is_unanswered(state: AgentState) -> bool:
    """Whether the sources lack a name that the question has, or much else of it."""
    names = stems(" ".join(NAME.findall(state.question))).keys()
    asked, absent = stems(state.question), stems(" ".join(state.absent))
    return bool(absent) and (bool(absent.keys() & names) or len(absent) >= KEY_SHARE * len(asked))


def _quotes(passages: tuple[Passage, ...], question: str) -> tuple[Claim, ...]:
    quoted, left = [], QUOTED_WORDS
    for position, passage in enumerate(passages):
        words = passage.quote(question, max(left // (len(passages) - position), 20))
        quoted.append(Claim(words, (passage.id,)))
        left -= len(words.replace("|", "").split())
    return tuple(quoted)


class QuotesReport(Report):
    """Its sentences are the quotes, so its sources do not repeat them."""

    most_missing = 5
    no_limitations = "A quote may match the words and still not answer."

    def _body(self) -> tuple[str, str, str]:
        _, findings, nearest = super()._body()
        if not _is_unanswered(self._state):
            return f"{_NO_MODEL} {_UNJUDGED}", findings, "None, since that takes a model."
        return (
            f"{as_text(lacking(self._state.absent))} They probably do not answer the question. "
            + _NO_MODEL,
            "None.",
            f"These passages match only the question's other words.\n\n{nearest}",
        )

    def _sentence(self, claim: Claim) -> str:
        return "“" + "  \n  ".join(filter(None, map(as_text, claim.text.split("\n")))) + "”"

    def _subject(self, claim: Claim, passage: Passage) -> str:
        """A table's quote holds its header too, which would match every row."""
        return self._state.question if passage.anchors or passage.rows_from else claim.text

    def _source(self, passage: Passage) -> str:
        words = passage.place.split()
        place = " ".join([*words[:7], "…", *words[-12:]] if len(words) > 20 else words)
        return self._source_line(passage, place)

    def _tally(self) -> str:
        quoted = count(len(self._kept), "quote")
        return f"{quoted}, each matched word for word to its stored passage."
