"""What keeps a call, or a whole run, from going on."""

from agentrt.store.records import Status


class Wait(Exception):
    """The call can go no further until something comes from outside.

    `note` is sealed text for a person; without one, the call keeps the note that it has. `asleep`
    says that time alone will end the wait.
    """

    def __init__(self, reason: str, note: str | None = None, *, asleep: bool = False) -> None:
        self.reason, self.note, self.asleep = reason, note, asleep


class NotRun(Exception):
    """The call fails before any attempt, for this reason."""


class Stop(Exception):
    """A failure was `raised` by the phase itself, or is an outage, which `may_pass` unaided."""

    def __init__(
        self, status: Status, error: str | None = None, raised: bool = False, may_pass: bool = False
    ) -> None:
        self.status, self.error, self.raised, self.may_pass = status, error, raised, may_pass
