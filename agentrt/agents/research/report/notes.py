"""What code itself says in a report: what could not be done, and how the claims fared."""

from agentrt.agents.research.state import AgentState
from agentrt.core.text import count

GUIDED = "This is a short report, with no analysis: the model was asked only for single sentences."
_OUTCOMES = {
    "supported": "supported (passed by code, then by a model as critic)",
    "unconfirmed": "unconfirmed (passed, but on passages that do not name the subject)",
    "unjudged": "unjudged (passed by code only)",
    "unsupported": "removed as unsupported",
    "vetoed": "removed for a citation, figure, quotation or premise that did not match",
}


def missing(state: AgentState, most: int) -> list[str]:
    lines = list(dict.fromkeys(state.missing))
    more = [f"And {len(lines) - most} more: `agentrt inspect` lists them."] if lines[most:] else []
    return [*lines[:most], *more]


def left_out(limitations: int) -> list[str]:
    note = (
        f"{count(limitations, 'more limitation')} had a figure or quotation that is in no "
        "source, and can be read with `agentrt inspect`."
    )
    return [note] if limitations else []


def tally(state: AgentState, shown: int) -> str:
    verdicts = [verdict.verdict for verdict in state.critique]
    parts = [
        f"{verdicts.count(one)} {words}" for one, words in _OUTCOMES.items() if one in verdicts
    ]
    if repeats := sum(not verdict.failed for verdict in state.critique) - shown:
        parts.append(f"{repeats} of those that passed left out for repeating another")
    return f"{count(len(verdicts), 'claim')} checked: {'; '.join(parts)}."
