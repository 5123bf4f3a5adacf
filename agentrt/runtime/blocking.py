"""Runs a coroutine to its end for a caller that is not async, and handles Ctrl-C and SIGTERM.

The coroutine gets a thread and an event loop of its own, so this also works where a loop is already
running, as in a notebook.
"""

import asyncio
import contextvars
import signal
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from agentrt.forks import USUAL, handling
from agentrt.threads import own_loop, signals

T = TypeVar("T")


def wait_for(work: Coroutine[Any, Any, T], cancel_message: str | None = None) -> T:
    """The first signal cancels the work and waits for it to save. A second gives up at once.

    Then the signal has its usual effect: KeyboardInterrupt, or an exit.
    """
    loop = asyncio.new_event_loop()
    context = contextvars.copy_context()
    received: list[int] = []
    context.run(own_loop.set, True)
    context.run(signals.set, received)
    task = loop.create_task(work, context=context)
    outcome: Future[T] = Future()

    def run_loop() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.get_loop().run_until_complete(asyncio.wait([task]))
            outcome.set_result(task.result())
        except BaseException as error:
            outcome.set_exception(error)

    def on_signal(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:
            raise _usual_effect(number)
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(task.cancel, cancel_message)

    main = threading.current_thread() is threading.main_thread()
    ours = [number for number, usual in USUAL.items() if main and signal.getsignal(number) == usual]
    with handling(ours):
        for number in ours:
            signal.signal(number, on_signal)
        try:
            thread = threading.Thread(target=run_loop, daemon=True)
            thread.start()
            while not outcome.done():  # a signal to another thread does not end an endless wait
                thread.join(0.1)
        finally:
            for number in ours:
                signal.signal(number, USUAL[number])
    if received:
        raise _usual_effect(received[0])
    return outcome.result()


def _usual_effect(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
