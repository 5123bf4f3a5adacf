"""Checks what a person says about a waiting call when they say it, with none of the run's code."""

import json
from contextlib import suppress
from typing import Any

from agentrt.core.errors import UsageError
from agentrt.core.secrets import MARKER
from agentrt.core.text import one_line
from agentrt.store.records import CallRecord, Verdict


def checked_result(call: CallRecord, result: Any) -> tuple[Verdict, str]:
    """How to record `result` as the answer to a question, or as what a call in doubt gave."""
    if isinstance(result, str):
        if not result.strip():
            raise UsageError(f"The answer for call {call.id} is empty. Say what it is.")
        readings = [result]
        with suppress(ValueError, RecursionError):
            readings.insert(0, json.loads(result))
        verdict: Verdict = "result"
        text = result
    else:
        from agentrt.core.values import Unstorable, exact, plain

        try:
            readings = [plain(result)]
        except Unstorable as error:
            raise UsageError(f"That result cannot be stored: {error}.") from None
        verdict = "result" if call.kind == "ask" else "value"
        text = json.dumps(readings[0] if call.kind == "ask" else exact(result))
    if found := MARKER.search(text):
        raise UsageError(f"The answer holds {found[0]}. Put the real value in its place.")
    if call.returns:
        _require_fit(call, readings)
    return verdict, text


def _require_fit(call: CallRecord, readings: list[Any]) -> None:
    from jsonschema import Draft202012Validator as Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    validator = Validator(
        json.loads(call.returns), format_checker=Validator.FORMAT_CHECKER, registry=Registry()
    )
    errors = [best_match(validator.iter_errors(reading)) for reading in readings]
    if all(errors):
        raise UsageError(
            f"That is not a result that {call.name} could give: "
            f"{one_line(errors[0].message, 200)}. Give JSON that fits {one_line(call.returns, 600)}"
        )
