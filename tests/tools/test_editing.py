from pathlib import Path

import pytest

from agentrt import assistant
from agentrt.testing import ScriptedModel, crash_everywhere, use
from tests.support.shop import scripted

LINES = "".join(f"line {n}\n" for n in range(100))


def edit(old, new, **more):
    return use("edit_file", path="a.txt", old=old, new=new, **more)


def run_on(data, *turns):
    Path("project").mkdir(exist_ok=True)
    Path("project/a.txt").write_bytes(data)
    run = assistant.run("go", workspace="project", model=scripted(*turns))
    shown = [waiting.detail for waiting in run.waiting]
    while run.waiting:
        for waiting in run.waiting:
            run.approve(waiting.call)
        run.resume()
    return run.output, shown, Path("project/a.txt").read_bytes()


def test_two_edits_of_one_file_are_each_shown_and_both_made():
    _, shown, data = run_on(
        LINES.encode(), [edit("line 10\n", "ten\nmore\n"), edit("line 90", "ninety")]
    )
    assert ("-line 10\n+ten\n+more" in shown[0], "line 50" in shown[0]) == (True, False)
    assert data.decode() == LINES.replace("line 10\n", "ten\nmore\n").replace("line 90", "ninety")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_rest_of_a_file_keeps_its_bytes(encoding, ending):
    text = "Le café était déjà très chaud à côté.\nun\ndeux\ntrois".replace("\n", ending)
    text = "\ufeff" * (encoding == "utf-16-be") + text
    _, _, data = run_on(text.encode(encoding), edit("un\ndeux", "one\ntwo"))
    assert data == text.replace(f"un{ending}deux", f"one{ending}two").encode(encoding)


def test_mixed_line_ends_stay_as_they_are():
    assert run_on(b"a\r\nb\nc\r\nd\n", edit("c", "see"))[2] == b"a\r\nb\nsee\r\nd\n"
    both = edit("x", "y", everywhere=True)
    assert run_on(b"x\n10%\r20%\nx\n", both)[2] == b"y\n10%\r20%\ny\n"


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (edit("line 1", "x"), "11 times"),
        (edit("  line 77", "x"), "Line 78: 'line 77' is close"),
        (edit("", "x"), "must be some of"),
    ],
)
def test_an_edit_that_is_not_exact_changes_nothing_and_troubles_nobody(call, told):
    output, shown, data = run_on(LINES.encode(), call)
    assert (told in output, shown, data.decode()) == (True, [], LINES)


def test_a_credential_beside_the_edit_is_kept(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "made-up-token-77a1c0")
    before = b"token = made-up-token-77a1c0\nport = 1\nport = 1\n"
    after = run_on(before, edit("port = 1", "port = 2", everywhere=True))[2]
    assert after == before.replace(b"= 1", b"= 2")


def test_an_edit_is_made_once_wherever_the_run_crashes():
    file = Path("project/a.txt")
    file.parent.mkdir()
    report = crash_everywhere(
        assistant,
        "go",
        workspace="project",
        model=ScriptedModel([edit("a", "aa"), "Done."]),
        reset=lambda: file.write_text("a"),
        effects=file.read_text,
    )
    assert report.problems == []
