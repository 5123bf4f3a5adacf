"""The same tool agent on each framework, through the Anthropic SDK.

Each module has two context managers that take a folder and the model's address. `sync` gives a
function that makes one run and returns its answer, and `concurrent` an async one.
"""

from tests.benchmarks.trial import text

AGENTS = {
    "agentrt": "ours",
    "LangChain": "with_langchain",
    "Pydantic AI on DBOS": "pydantic_on_dbos",
    "Pydantic AI on agentrt": "pydantic_on_ours",
    "Pydantic AI, not durable": "pydantic_alone",
    "The SDK alone": "bare",
}
INSTRUCTIONS, GOAL, MAX_TOKENS = "Read the pages.", "Go.", 4000


def page(n: int) -> str:
    """Read a page."""
    return text()
