"""A way to watch a run from the process that drives it."""

from agentrt.store.records import Batch, CallRecord, RunRecord


class Observer:
    """Override what you need. An observer must not change what it is shown."""

    def begun(self, run: RunRecord) -> None:
        """The run is on disk, and this process drives it or follows a worker that does."""

    def committed(self, run: RunRecord, batch: Batch) -> None:
        """These rows are on disk."""

    async def performing(self, call: CallRecord) -> None:
        """An attempt at this call starts as soon as this returns."""

    def progress(self, what: str, done: int, total: int) -> None:
        """A tool reports on long work. This may come from any thread."""

    def ended(self, run: RunRecord) -> None:
        """This process no longer drives the run."""

    def of_child(self, call: CallRecord) -> "Observer | None":
        """Who is to watch the child run that this call starts."""
        return None
