"""When a gather or a race is over, and what it then gives.

Invariant: a gather gives its results in input order, and raises only once every branch has settled.
"""

from asyncio import CancelledError
from collections.abc import Iterator

from agentrt.core.errors import Cancelled
from agentrt.phases.branches import Branch


def losers_of(parent: Branch) -> Iterator[Branch]:
    """Marks them, and gives them with the branches of their own gathers."""
    losers = [child for child in parent.children if child is not parent.winner]
    for loser in losers:
        loser.lost = True
    for loser in losers:
        losers.extend(loser.children)
        yield loser


def join(parent: Branch, siblings: dict[int, list[BaseException]]) -> None:
    """Let a branch go on if all that it waits for have settled. If that is with an error,
    `siblings` gets those of all the branches under its id, so that one resume retries them all."""
    if parent.unsettled or (parent.race and not parent.winner):
        return
    children, winner = parent.children, parent.winner
    parent.children, parent.race, parent.winner = [], "", None
    values = tuple(child.value for child in children)
    errors = [child.error for child in ([winner] if winner else children) if child.error]
    cancelled = [error for error in errors if isinstance(error, Cancelled)]
    parent.cleaning_up |= bool(cancelled)
    cancelled += [error for error in errors if parent.owed and isinstance(error, CancelledError)]  # type: ignore[misc]
    # Clean-up that failed comes first, even a loser's, or it would go unseen.
    late = [c.error for c in children if c.cleaning_up and isinstance(c.error, Exception)]
    if first := next(iter([*late, *cancelled, *errors]), None):
        siblings.setdefault(id(first), []).extend([*late, *errors])
    assert parent.wait
    parent.wait.set_result(((children.index(winner), winner.value) if winner else values, first))
