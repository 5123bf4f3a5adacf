"""The workflow that keeps a run moving. It knows the run's id, and nothing of its content."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

HEARTBEAT_TIMEOUT = timedelta(seconds=10)
FIRST_LOOK, LAST_LOOK = 5.0, 60.0  # seconds between looks at a waiting run that nobody has woken


@dataclass
class RunPosition:
    """Whether a run was left waiting, and until when."""

    run_id: str
    uid: str
    waiting: bool = False
    wake_at: float = 0.0


@workflow.defn(name="agentrt.run", sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, position: RunPosition) -> None:
        look = FIRST_LOOK
        while True:
            self._woken = False
            before, position = (
                position,
                await workflow.execute_activity(
                    "agentrt.drive",
                    position,
                    result_type=RunPosition,
                    start_to_close_timeout=timedelta(days=3650),
                    heartbeat_timeout=HEARTBEAT_TIMEOUT,
                    retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=5)),
                ),
            )
            if not (position.waiting or self._woken):
                return
            # Looking now and then covers a command that died between its answer and its signal.
            look = min(2 * look, LAST_LOOK) if position == before else FIRST_LOOK
            asleep = position.wake_at - workflow.time() if position.wake_at else look
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self._woken, timeout=max(min(look, asleep), 0.1)
                )
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(position)
