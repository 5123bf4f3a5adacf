"""A run as one JSON file, and the checks that an untrusted one must pass to be imported."""

import json
import math
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from graphlib import TopologicalSorter
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agentrt import private
from agentrt.core.catalog import BUILT_IN
from agentrt.core.errors import UsageError
from agentrt.core.secrets import MASK
from agentrt.core.settings import Settings
from agentrt.core.stored import checked_tags
from agentrt.core.structured import adapter, problems
from agentrt.core.text import valid
from agentrt.core.values import plain
from agentrt.history.redaction import credentials, shareable
from agentrt.history.snapshot import Snapshot
from agentrt.store.base import Store
from agentrt.store.ids import LONGEST_ID, checked_id, new_id
from agentrt.store.packing import digest
from agentrt.store.records import (
    ECHOED,
    UNSCHEDULED,
    AnswerRecord,
    Batch,
    CallRecord,
    EventRecord,
    MessageRecord,
    RunRecord,
    StepRecord,
)
from agentrt.store.statements import Connection
from agentrt.store.unpacking import REFERENCE, Measure, Row, Unpacker

FORMAT, VERSION = "agentrt-run", 4
_CALL_ID = r"[0-9]{1,9}(\.[0-9]{1,9})+"
LARGEST_FILE = 500_000_000  # bytes
LARGEST_EXPANSION = 128_000_000  # characters, beyond twenty times the file's own size


@dataclass
class _Contents:
    run: RunRecord
    steps: list[StepRecord]
    calls: list[CallRecord]
    answers: list[AnswerRecord]
    events: list[EventRecord]
    values: list[Row]
    messages: list[MessageRecord] = field(default_factory=list)
    children: list["_Contents"] = field(default_factory=list)


def _exported(run: Snapshot, above: set[str] | None = None) -> dict[str, Any]:
    hidden = credentials(run.refresh(), above)
    copy = shareable(run, hidden)
    rows = copy.rows
    needs = {
        name: [*REFERENCE.findall(row.json), *filter(None, [row.previous])]
        for name, row in sorted(rows.items())
    }
    return {
        "run": asdict(replace(copy.run, key=0, owner="", caller=0)),
        "steps": list(map(asdict, copy.steps)),
        "calls": list(map(asdict, copy.calls)),
        "answers": list(map(asdict, copy.answers)),
        "events": [asdict(replace(one, text=copy.hide(one.text))) for one in run.events],
        "values": [list(rows[name]) for name in TopologicalSorter(needs).static_order()],
        "messages": [asdict(replace(one, value=copy.hide(one.value))) for one in run.messages],
        "children": [_exported(child, hidden) for child in run.children],
    }


def export_run(run: Snapshot, path: Path) -> None:
    contents = _exported(run)
    parts = [f'"format": "{FORMAT}"', f'"version": {VERSION}', f'"sha256": "{_checksum(contents)}"']
    for name, section in contents.items():  # a row on each line, so that the file diffs well
        text = _json(section) if name == "run" else "[\n" + ",\n".join(map(_json, section)) + "\n]"
        parts.append(f'"{name}": {text}')
    try:
        private.write(path, ("{" + ",\n".join(parts) + "}\n").encode())
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None


class Archive:
    """An exported run that has passed every check.

    kinds: the classes of settings that it may use. It keeps only what they say is harmless.
    """

    def __init__(self, path: Path, kinds: Sequence[type[Settings]]) -> None:
        self._contents = _read(path, kinds)
        self._options = {name: one for kind in kinds for name, one in kind.options().items()}

    def add_to(self, store: Store, run_id: str | None, *, same_family: bool = False) -> RunRecord:
        """It joins a new family, so that none of its markers can stand for a credential of this
        user's. Only a replay, which can send nothing anywhere, may ask for the `same_family`."""
        name = checked_id(run_id or self._contents.run.id)

        def job(db: Connection) -> RunRecord:
            if record := self._insert(store, db, self._contents, name, 0, same_family):
                return record
            raise UsageError(f"There is already a run {name}. Give the imported one another `id=`.")

        return store.write(job).result()

    def _insert(
        self,
        store: Store,
        db: Connection,
        contents: _Contents,
        name: str,
        caller: int,
        same_family: bool,
    ) -> RunRecord | None:
        run = contents.run
        record = replace(
            replace(run, **UNSCHEDULED),
            signals=len(contents.messages),
            id=name,
            generated=run.generated if name == run.id else 0,
            family=run.family if same_family else secrets.token_hex(8),
            settings=json.dumps(self._settings(run)),
            status="interrupted"
            if run.status == "running" or run.is_ready(run.updated)
            else run.status,
            cleans_up=0,  # cancelling it must not start any code
            thread="",
            caller=caller,
            called_by=run.called_by if caller else "",
        )
        # Whoever answered for the open step, it was not this user.
        answers = [a for a in contents.answers if int(a.call.partition(".")[0]) <= run.step]
        for call in contents.calls:
            _distrust(call)
        rows = contents.values, contents.steps, contents.calls, answers, contents.events
        if not store.insert(db, record, Batch(*rows, messages=contents.messages)):
            return None
        for child in contents.children:
            child_id = f"{name}:{child.run.called_by.partition(' ')[0]}"
            while len(child_id) > LONGEST_ID or not self._insert(
                store, db, child, child_id, record.key, same_family
            ):
                child_id = new_id()
        return record

    def _settings(self, run: RunRecord) -> dict[str, Any]:
        claimed = json.loads(run.settings)
        claimed = claimed.get("imported") or claimed
        is_built_in = claimed.get("agent") == run.agent and run.agent in BUILT_IN
        settings = {"agent": run.agent if is_built_in else "", "imported": claimed}
        for name in claimed.keys() & self._options.keys():
            if self._options[name].on_import == "keep":
                settings[name] = claimed[name]
            elif self._options[name].on_import == "ask" and claimed[name]:
                settings[name] = MASK
        return settings


def _distrust(call: CallRecord) -> None:
    """What a person is asked to approve must come from the code, and not from the file."""
    if call.kind == "tool" and call.reason == "approval":
        call.note = ""  # it would be shown in place of the arguments
    if (call.status, call.reason) == ("waiting", "approval") and not _matches_digest(call):
        call.transition("release")  # so that it is asked about afresh, as it really is
    call.returns = call.takes = ""
    if not call.finished:
        call.edited, call.shown, call.settles = "", "", 0.0


def _read(path: Path, kinds: Sequence[type[Settings]]) -> _Contents:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1) if path.stat().st_size <= LARGEST_FILE else None
        if data is None or len(data) > LARGEST_FILE:
            raise UsageError(f"{path} is larger than the limit of {LARGEST_FILE / 1e6:.0f} MB.")
        found = json.loads(data)
        if not isinstance(found, dict) or found.pop("format", None) != FORMAT:
            raise UsageError(f"{path} is not an exported agentrt run.")
        if (version := found.pop("version", None)) not in range(1, VERSION + 1):
            raise UsageError(
                f"{path} has version {version}, and this agentrt reads up to {VERSION}. "
                "Upgrade agentrt."
            )
        _require(found.pop("sha256", None) == _checksum(found), "its checksum does not match")
        contents: _Contents = adapter(_Contents).validate_python(found)
        runs, sealed = [contents], b"[redacted:" in data or "\ufffd{".encode() in data
        room = LARGEST_EXPANSION + 20 * len(data)
        for one in runs:
            runs += one.children
            _check_rows(one, kinds, sealed)
            room -= _check_values(one, room)
        return contents
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        why = problems(error) if isinstance(error, ValidationError) else error
        raise UsageError(f"{path} is damaged, so nothing was imported: {why}.") from None


def _matches_digest(call: CallRecord) -> bool:
    """A digest is of the true request, so this is false of one that holds a marker."""
    return call.digest == digest(call.kind, call.name, call.request)


def _check_rows(contents: _Contents, kinds: Sequence[type[Settings]], sealed: bool) -> None:
    run = contents.run
    rows = (contents.steps, contents.calls, contents.answers, contents.events, contents.messages)
    for row in chain([run], *rows):
        for name, value in asdict(row).items():  # type: ignore[call-overload]
            fine = (
                valid(value) == value
                if isinstance(value, str)
                else value is None or (math.isfinite(value) and 0 <= value < 2**36)
            )
            _require(fine, f"a {name} is out of range")
    _require(
        [step.step for step in contents.steps] == list(range(len(contents.steps)))
        and len(contents.steps) == run.step + 1,
        "steps are missing",
    )
    _require(run.forked_at <= run.step, "it forks after its last step")
    for call in contents.calls:
        # These two kinds may have a `Call.identity` in place of a digest.
        has_none = call.kind in ("model", "sleep") and call.digest.startswith("=")
        _require(sealed or has_none or _matches_digest(call), "a call does not match its digest")
    for call_id in (
        [call.id for call in contents.calls]
        + [answer.call for answer in contents.answers]
        + [child.run.called_by.partition(" ")[0] for child in contents.children]
    ):
        _require(re.fullmatch(_CALL_ID, call_id), "a call has a bad id")
    _require(
        len({(a.call, a.digest, a.attempts) for a in contents.answers}) == len(contents.answers),
        "an answer is doubled",
    )
    adapter(dict[str, list[str]]).validate_json(run.edges)
    checked_tags(json.loads(run.tags))
    keys = [(one.topic, one.key) for one in contents.messages if one.key]
    numbers = [one.number for one in contents.messages]
    _require(all(len(set(some)) == len(some) for some in (keys, numbers)), "a message is doubled")
    objects = [text for call in contents.calls for text in (call.edited, call.shown)]
    for text in objects + [answer.edited for answer in contents.answers]:
        adapter(dict[str, Any]).validate_json(text or "{}")
    for call in contents.calls:
        adapter(dict[str, Any]).validate_python(json.loads(call.shown or "{}").get("defaults", {}))
        _require(call.reason != ECHOED or re.fullmatch(_CALL_ID, call.note), "a call has a bad id")
    for message in contents.messages:
        plain(json.loads(message.value))
    for text in (run.settings, *(e.text for e in contents.events if e.kind == "settings")):
        stored = adapter(dict[str, Any]).validate_json(text)
        for values in (stored, adapter(dict[str, Any]).validate_python(stored.get("imported", {}))):
            _check_types(values, kinds)


def _check_types(settings: dict[str, Any], kinds: Sequence[type[Settings]]) -> None:
    for kind in kinds:
        options = kind.options()
        for name in settings.keys() & kind.__dataclass_fields__.keys():
            _require(not (name in options and options[name].live), f"it has a stored {name}")
            adapter(kind.type_of(name)).validate_python(settings[name])


def _check_values(contents: _Contents, limit: int) -> int:
    """A small file could unpack to terabytes, by referring to the same rows many times."""
    measure = Measure()
    for row in contents.values:
        _require(valid(row.json) == row.json, "a value is not valid text")
        measure.add(row)

    def sizes(texts: Iterable[str | None]) -> list[int]:
        return [measure.size(text) for text in texts if text is not None]

    # States and model requests share their history, and are unpacked only one at a time.
    singly = sizes(
        [step.state for step in contents.steps]
        + [c.request for c in contents.calls if c.kind == "model"]
    )
    together = sizes(
        [contents.run.result]
        + [c.result for c in contents.calls]
        + [c.request for c in contents.calls if c.kind != "model"]
    )
    _require(max(*singly, sum(together)) <= limit, "it unpacks to far more than its size")
    result = Unpacker(lambda _: contents.values).unpack(contents.run.result) or {}
    _require(
        isinstance(result, dict)
        and (not result.get("report") or isinstance(result.get("output"), str)),
        "its result is malformed",
    )
    adapter(list[dict[str, str | int]]).validate_python(result.get("citations", []))
    return sum(together)


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _checksum(contents: dict[str, Any]) -> str:
    return sha256(json.dumps(contents, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
