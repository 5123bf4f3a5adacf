"""Records what a person says about a waiting call. It is checked with none of the run's code."""

import json
import time
from contextlib import suppress
from typing import Any

from agentrt.core.errors import UsageError
from agentrt.core.secrets import MARKER, seal
from agentrt.core.text import one_line
from agentrt.core.values import Unstorable, exact, plain
from agentrt.history.snapshot import Snapshot, turn_of
from agentrt.store.records import AnswerRecord, CallRecord, Verdict


def approve(run: Snapshot, call: str | None) -> None:
    record(run, *_waiting_call(run, call, "approve", ("approval",)), "approve")


def deny(run: Snapshot, call: str | None, reason: str) -> None:
    record(run, *_waiting_call(run, call, "deny", ("approval", "question")), "deny", reason)


def resolve(run: Snapshot, call: str | None, result: Any, retry: bool, fail: str | None) -> None:
    if (result is not None) + retry + (fail is not None) != 1:
        raise UsageError("Give exactly one of `result=`, `retry=` and `fail=`.")
    if retry:
        record(run, *_waiting_call(run, call, "resolve", ("in_doubt",)), "retry")
    elif fail is not None:
        record(run, *_waiting_call(run, call, "resolve", ("in_doubt", "question")), "fail", fail)
    else:
        found, reason = _waiting_call(run, call, "resolve", ("in_doubt", "question", "proposal"))
        record(run, found, reason, *_checked_result(found, result))


def record(run: Snapshot, call: CallRecord, reason: str, verdict: Verdict, text: str = "") -> None:
    answer = AnswerRecord(
        call=call.id,
        digest=call.digest,
        attempts=turn_of(call, reason),
        verdict=verdict,
        # An approval is of what was shown.
        text=call.note if verdict == "approve" else seal(text, run.record.family),
        at=time.time(),
    )
    run.store.answer(run.record, answer, _unused_approval(run, call)).result()


def _waiting_call(
    run: Snapshot, call_id: str | None, verb: str, reasons: tuple[str, ...]
) -> tuple[CallRecord, str]:
    pending = run.unanswered
    if verb == "deny":
        pending = pending + [(c, "approval") for c in run.open_calls if _unused_approval(run, c)]
    fitting = [
        (call, reason)
        for call, reason in pending
        if call_id in (None, call.id)
        and (reason in reasons or (call.kind == "ask" and "proposal" in reasons))
    ]
    if len(fitting) != 1:
        others = ", ".join(f"{c.id} ({c.name}: {reason})" for c, reason in pending)
        lacks = " ".join(filter(None, ("has no call", call_id, "to", verb)))
        problem = "has several such calls; name one" if fitting else lacks
        raise UsageError(f"Run {run.id} {problem}. Waiting: {others or 'nothing'}.")
    return fitting[0]


def _unused_approval(run: Snapshot, call: CallRecord) -> AnswerRecord | None:
    """If the run failed before it could start an approved call, the approval may be taken back."""
    answer = run.answers.get((call.id, call.digest, 0))
    stuck = run.status == "failed" and (call.status, call.reason) == ("waiting", "approval")
    return answer if stuck and answer and answer.verdict == "approve" else None


def _checked_result(call: CallRecord, result: Any) -> tuple[Verdict, str]:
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
