"""What every store must do."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from agentrt.core.errors import NotOwner, StoreError, UsageError
from agentrt.store import removal, signals
from agentrt.store.factory import new_store
from agentrt.store.packing import Packer
from agentrt.store.records import AnswerRecord, Batch, CallRecord, RunRecord, StepRecord
from agentrt.store.statements import Commit, apply
from tests.support.processes import kill, until

LONG = ["x" * 300 + str(n) for n in range(40)]


@pytest.fixture
def store(database):
    return new_store(Path("runs").resolve(), database)


def step(number, state):
    packer = Packer()
    record = StepRecord(
        step=number, phase="a", next="a", started=1.5, ended=2.5, state=packer.pack(state)
    )
    return Batch(values=packer.drain(), steps=[record])


def create(store, name="one", family="f", state=LONG, **options):
    run = RunRecord(
        id=name,
        uid=name,
        family=family,
        agent="a",
        goal="é'%?",
        settings="{}",
        edges="{}",
        created=1,
        updated=1,
        phase="a",
        parent="one",
    )
    return store.create(run, step(0, state), **options).result()


def commit(store, run, batch):
    return store.write(Commit(run, batch)).result()


def test_rows_come_back_as_written(store):
    run = create(store, owner="process")
    calls = [
        CallRecord(step=1, id=name, digest="d", kind="tool", name="t", request="{}", cost=0.1)
        for name in ("1.2", "1.10")
    ]
    commit(store, run, Batch(calls=calls))
    calls[0].status = "done"
    commit(store, run, Batch(calls=calls[:1]))
    assert (store.get("one"), store.calls(run)) == (run, calls)
    assert store.unpacker(run).unpack(store.steps(run)[0].state) == LONG
    assert store.query("SELECT run, call, cost_usd FROM calls WHERE status = 'done'") == [
        ("one", "1.2", 0.1)
    ]


def test_an_id_is_taken_once(store):
    assert create(store) and create(store) is None


def test_runs_are_found_by_exact_id_or_last(store):
    for name in ("ab", "abc", "abd", "x_1"):
        create(store, name, name)
    assert [store.find(name).id for name in ("ab", "abc", "last")] == ["ab", "abc", "x_1"]
    for name in ("a", "x", "%", "_", "", "AB", "é\ud83d", "a\0"):
        with pytest.raises(UsageError):
            store.find(name, prefix=True)


def test_a_live_owner_is_named_and_a_stale_one_cannot_write(store):
    stale = create(store, owner="process")
    with pytest.raises(NotOwner, match="held by process"):
        store.claim(store.get("one")).result()
    _, current = store.claim(store.get("one"), steal=True).result()
    with pytest.raises(NotOwner):
        commit(store, replace(stale, step=1), step(1, "stale"))
    store.unlock(stale)
    assert store.alive(current) and len(store.steps(current)) == 1 and store.get("one").step == 0


def test_a_dead_owner_is_noticed_at_once(store):
    create(store)
    code = (
        "from agentrt.store.factory import open_store; s = open_store(); "
        "s.claim(s.get('one')).result(); print(flush=True); input()"
    )
    owner = subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    owner.stdout.readline()
    assert store.alive(store.get("one")) and str(owner.pid) in store.get("one").owner
    kill(owner)
    until(lambda: not store.alive(store.get("one")))  # PostgreSQL must first see the socket close
    assert store.claim(store.get("one")).result()[1].fence == 2


def test_a_commit_is_all_or_nothing(store):
    run = create(store, owner="process")
    batch = step(1, "fine")
    batch.calls = [
        CallRecord(step=1, id="1.1", digest="d", kind="tool", name="t", request=object())
    ]
    with pytest.raises(StoreError):
        commit(store, replace(run, step=1), batch)
    assert (store.get("one").step, len(store.steps(run))) == (0, 1)


def test_a_commit_can_be_repeated(store):
    run = create(store, owner="process")
    same = Commit(run, step(1, LONG))
    assert store.write(same).result() == store.write(same).result()
    assert len(store.steps(run)) == 2


def test_an_owner_hears_of_answers_and_cannot_undo_a_cancel(store):
    run = create(store, owner="process")
    answer = AnswerRecord(call="1.1", digest="d", attempts=0, verdict="approve", at=1)
    signals.answer(store, run, answer).result()
    with pytest.raises(UsageError, match="already"):
        signals.answer(store, run, replace(answer, verdict="deny")).result()
    signals.cancel(store, run).result()
    assert commit(store, run, Batch())[:2] == ("cancelled", 3)
    assert [replace(stored, at=1) for stored in store.answers(run)] == [answer]


def test_delete_keeps_only_what_a_fork_still_reaches(store):
    parent, fork = create(store), create(store, "two", state=LONG[:10])
    removal.delete(store, [parent]).result()
    store.shrink()
    reached = store.unpacker(fork)
    assert reached.unpack(store.steps(fork)[0].state) == LONG[:10]
    assert store.query("SELECT count(*) FROM value") == [(len(reached.rows),)]
    removal.delete(store, [fork]).result()
    assert store.query("SELECT count(*) FROM value") == [(0,)]


def test_a_run_with_a_live_owner_is_not_deleted(store):
    with pytest.raises(NotOwner, match="cancel"):
        removal.delete(store, [create(store, owner="process")]).result()


def test_a_stale_owner_does_not_spoil_a_group(store):
    stale, other = create(store, owner="process"), create(store, "two", "g", owner="process")
    _, current = store.claim(store.get("one"), steal=True).result()
    commits = [Commit(replace(run, step=1), step(1, run.fence)) for run in (stale, other, current)]
    refused, *accepted = store.write(lambda db: apply(db, commits)).result()
    assert isinstance(refused, NotOwner)
    assert [result.status for result in accepted] == ["running"] * 2
    assert [store.steps(run)[1].state for run in (other, current)] == ["1", "2"]
