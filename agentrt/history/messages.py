"""Sends a run a message, for `ctx.receive`."""

import json
from functools import partial
from typing import Any

from agentrt.core.classes import with_classes
from agentrt.core.errors import UsageError
from agentrt.core.secrets import each_text, seal
from agentrt.core.stored import checked_label, checked_topic
from agentrt.core.values import Unstorable
from agentrt.history.answers import storable
from agentrt.history.snapshot import Snapshot
from agentrt.store import signals

LONGEST_MESSAGE = 1_000_000  # characters of JSON


def send(run: Snapshot, message: Any, topic: str, key: str | None) -> None:
    storable("message", message)
    try:
        form = with_classes(message)
    except Unstorable as error:
        raise UsageError(f"That message would not arrive as it is: {error}.") from None
    sealed = each_text(form, partial(seal, salt=run.record.family))
    if len(text := json.dumps(sealed, ensure_ascii=False)) > LONGEST_MESSAGE:
        raise UsageError(
            f"The message has {len(text):,} characters; the limit is {LONGEST_MESSAGE:,}. "
            "Send the place where it is kept."
        )
    key = checked_label("A key", "" if key is None else key)
    signals.send(run.store, run.record, checked_topic(topic), key, text).result()
