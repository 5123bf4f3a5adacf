"""Who a caller is, and which runs are theirs.

Invariants:
- A run belongs to the caller whom its `user` tag names. Only staff reach any other.
- A child run is its parent's inner work, so only those who see everything reach it.
- The ids and thread names that a caller chooses are put in a space of their own. So two callers
  never collide, and neither can learn which names the other has.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from json import loads
from typing import get_args

from agentrt.core.errors import UsageError
from agentrt.core.stored import OWNER, checked_tags
from agentrt.store.records import RunRecord
from agentrt.views.audience import Audience, Sight


@dataclass(frozen=True)
class Caller:
    """Who sent a request.

    staff: they see and answer everyone's runs.
    may_answer: whether they may approve, deny and resolve. A customer often should not.
    tags: for the runs that they start, from which a `Runtime` may build those runs' deps.
    sees: how much of their own runs they are shown. "conversation" is what was said, reports, and
        what they may answer. "tools" adds the arguments and results of calls with no label.
        "everything" is what staff see, your instructions included.
    """

    name: str
    staff: bool = False
    may_answer: bool = True
    tags: Mapping[str, str] = field(default_factory=dict)
    sees: Sight = "conversation"

    def __post_init__(self) -> None:
        checked_tags({**self.tags, OWNER: self.name})
        if not (self.name or self.staff):
            raise UsageError("A caller needs a name.")
        if self.sees not in get_args(Sight):
            raise UsageError(f"`sees=` is one of {', '.join(get_args(Sight))}, not {self.sees!r}.")

    @property
    def audience(self) -> Audience:
        """The filter through which they are shown anything of a run."""
        sees = "everything" if self.staff else self.sees
        return Audience(sees, self.may_answer, self.name, tuple(self.own_tags.items()))

    @property
    def own_tags(self) -> dict[str, str]:
        return {**self.tags, OWNER: self.name} if self.name else {}

    def owns(self, run: RunRecord) -> bool:
        if run.caller and not self.audience.sees_all:
            return False
        return self.staff or loads(run.tags).get(OWNER) == self.name

    def run_id(self, chosen: str) -> str:
        return chosen if self.staff else f"{self._space}:{chosen}"

    def thread_name(self, chosen: str) -> str:
        """With a space, which no run's id has."""
        return chosen if self.staff else f"{self._space} {chosen}"

    @property
    def _space(self) -> str:
        return sha256(self.name.encode()).hexdigest()[:20]


TOKEN_HOLDER = Caller("", staff=True)
