"""A closer bound on a request's input tokens, for when a token for each byte is too dear."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from agentrt.core import budget
from agentrt.core.messages import Model, Request
from agentrt.core.values import plain
from agentrt.runtime.journal import Journal
from agentrt.store.records import CallRecord
from agentrt.threads import in_thread

COUNT_SECONDS = 30
MARGIN = 1.02  # providers call their counts estimates
LOOKBACK = 4  # recent calls among which to look for the conversation's last


async def closer_bound(journal: Journal, record: CallRecord, model: Model, request: Request) -> int:
    rough = budget.input_bound(request)
    if count_tokens := getattr(model, "count_tokens", None):
        with suppress(Exception):  # many compatible servers cannot count, and the call will tell
            async with asyncio.timeout(COUNT_SECONDS):
                if counted := await count_tokens(request):
                    return min(rough, int(counted * MARGIN) + 100)
    await journal.save()
    built = await in_thread(_from_last_reply, journal, record, request)
    return min(rough, built or rough)


def _from_last_reply(journal: Journal, record: CallRecord, request: Request) -> int | None:
    """What the model reported for the conversation so far, and a token for each byte since."""
    store, run = journal.store, journal.run
    recent = [
        call
        for call in store.calls(run, record.step - 1)
        if (call.kind, call.name, call.task, call.status)
        == ("model", record.name, record.task, "done")
    ]
    values, now = store.unpacker(run), plain(request)
    for call in reversed(recent[-LOOKBACK:]):
        before, used = values.unpack(call.request), values.unpack(call.result)["usage"]
        known = len(before["messages"])
        same = all(before[part] == now[part] for part in ("system", "tools"))
        if used["input_tokens"] and same and before["messages"] == now["messages"][:known]:
            added = replace(request, messages=request.messages[known:], system="", tools=())
            # The output counts too, since hidden reasoning goes back as more than its bytes.
            return int(used["input_tokens"] + used["output_tokens"] + budget.input_bound(added))
    return None
