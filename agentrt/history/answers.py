"""Records what a person says about a waiting call. It is checked with none of the run's code."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agentrt.core.errors import UsageError
from agentrt.core.secrets import MARKER, seal
from agentrt.core.stored import checked_label
from agentrt.core.text import one_line
from agentrt.core.values import Unstorable, exact, plain
from agentrt.history.snapshot import Blocked, Snapshot
from agentrt.store import signals
from agentrt.store.records import AnswerRecord, CallRecord, Verdict


def approve(run: Snapshot, call: str | None, arguments: Mapping[str, Any] | None, by: str) -> None:
    found = _waiting_call(run, call, "approve", ("approval",))
    record(found, by, "approve", edited=_checked_edit(found, arguments) if arguments else "")


def _checked_edit(blocked: Blocked, arguments: Mapping[str, Any]) -> str:
    run, call = blocked.run, blocked.call
    if call.kind != "tool":
        raise UsageError(f"Call {blocked.path} is a question. Change its answer with `result=`.")
    if not isinstance(changes := storable("argument", arguments), dict):
        raise UsageError("The arguments to change are given as a dict, by name.")
    schema = json.loads(call.takes or "{}")
    for name in changes.keys() - schema.get("properties", changes).keys():
        raise UsageError(f"{call.name} has no argument {name}: {', '.join(schema['properties'])}.")
    if problem := misfit(json.dumps(schema | {"required": []}), changes):
        raise UsageError(f"{call.name} cannot take that: {problem.partition('. Give JSON')[0]}.")
    text = json.dumps(changes, ensure_ascii=False)
    if found := MARKER.search(text):
        raise UsageError(f"The arguments hold {found[0]}. Put the real value in its place.")
    return seal(text, run.record.family)


def deny(run: Snapshot, call: str | None, reason: str, by: str) -> None:
    record(_waiting_call(run, call, "deny", ("approval", "question")), by, "deny", reason)


def resolve(
    run: Snapshot, call: str | None, result: Any, retry: bool, fail: str | None, by: str
) -> None:
    if (result is not None) + retry + (fail is not None) != 1:
        raise UsageError("Give exactly one of `result=`, `retry=` and `fail=`.")
    if retry:
        record(_waiting_call(run, call, "resolve", ("in_doubt",)), by, "retry")
    elif fail is not None:
        record(_waiting_call(run, call, "resolve", ("in_doubt", "question")), by, "fail", fail)
    else:
        found = _waiting_call(run, call, "resolve", ("in_doubt", "question", "proposal"))
        record(found, by, *_checked_result(found.call, result))


def record(blocked: Blocked, by: str, verdict: Verdict, text: str = "", edited: str = "") -> None:
    run, call, reason, _ = blocked
    answer = AnswerRecord(
        call=call.id,
        digest=call.digest,
        attempts=call.attempt_answered(reason),
        verdict=verdict,
        # An approval is of what was shown.
        text=call.note if verdict == "approve" else seal(text, run.record.family),
        at=time.time(),
        edited=edited,
        author=checked_label("Who answers", by),
    )
    signals.answer(run.store, run.record, answer, _unused_approval(run, call)).result()


def _waiting_call(run: Snapshot, path: str | None, verb: str, reasons: tuple[str, ...]) -> Blocked:
    pending = run.blocked
    if verb == "deny":
        unused = (call for call in run.open_calls if _unused_approval(run, call))
        pending = pending + [Blocked(run, call, "approval", call.id) for call in unused]
    fitting = [
        one
        for one in pending
        if path in (None, one.path)
        and (one.reason in reasons or (one.call.kind == "ask" and "proposal" in reasons))
    ]
    if len(fitting) != 1:
        others = ", ".join(f"{one.path} ({one.call.name}: {one.reason})" for one in pending[:20])
        lacks = " ".join(filter(None, ("has no call", path, "to", verb)))
        problem = "has several such calls; name one" if fitting else lacks
        late = [call.id for call in run.open_calls if _is_overdue(call)]
        why = f" The deadline of {', '.join(late[:20])} has passed." if late else ""
        why += f" It is behind run {run.behind.id} in its thread." if run.behind else ""
        raise UsageError(f"Run {run.id} {problem}.{why} Waiting: {others or 'nothing'}.")
    return fitting[0]


def _is_overdue(call: CallRecord) -> bool:
    return call.reason in ("approval", "question", "timeout") and 0 < call.due <= time.time()


def _unused_approval(run: Snapshot, call: CallRecord) -> AnswerRecord | None:
    """If the run failed before it could start an approved call, the approval may be taken back."""
    answer = run.answers.get((call.id, call.digest, 0))
    stuck = run.status == "failed" and (call.status, call.reason) == ("waiting", "approval")
    return answer if stuck and answer and answer.verdict == "approve" else None


def _checked_result(call: CallRecord, result: Any) -> tuple[Verdict, str]:
    """How to record `result` as the answer to a question, or as what a call in doubt gave."""
    if isinstance(result, str) and not result.strip():
        raise UsageError(f"The answer for call {call.id} is empty. Say what it is.")
    data = storable("result", result)
    verdict: Verdict = "result" if isinstance(result, str) or call.kind == "ask" else "value"
    if isinstance(result, str):
        text = result
    else:
        text = json.dumps(data if call.kind == "ask" else exact(result))
    if found := MARKER.search(text):
        raise UsageError(f"The answer holds {found[0]}. Put the real value in its place.")
    if call.returns and (problem := misfit(call.returns, data)):
        raise UsageError(f"That is not a result that {call.name} could give: {problem}")
    return verdict, text


def storable(what: str, value: Any) -> Any:
    try:
        return plain(value)
    except Unstorable as error:
        raise UsageError(f"That {what} cannot be stored: {error}.") from None


def misfit(schema: str, data: Any) -> str:
    """Why plain data does not fit, if it does not. Text may also be JSON that does."""
    from jsonschema import Draft202012Validator as Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    readings = [data]
    with suppress(ValueError, TypeError, RecursionError):
        readings.insert(0, json.loads(data))
    validator = Validator(
        json.loads(schema), format_checker=Validator.FORMAT_CHECKER, registry=Registry()
    )
    errors = [best_match(validator.iter_errors(reading)) for reading in readings]
    if not all(errors):
        return ""
    return f"{one_line(errors[0].message, 200)}. Give JSON that fits {one_line(schema, 600)}"
