import json
from pathlib import Path

import pytest

from agentrt import list_runs
from agentrt.core.errors import UsageError
from agentrt.evaluation.cases import Case, load
from agentrt.evaluation.scoring import holds
from tests.support.machines import SHOP
from tests.support.processes import cli, cli_json, kill, spawn, until


def cases(*rows):
    Path("cases.jsonl").write_text(
        "\n".join(json.dumps({"question": q, "expect": e}) for q, e in rows)
    )
    return "cases.jsonl"


def test_scores_comparison_and_threshold(docs):
    options = [
        cases(("How tall is Orla?", [["47", "forty-seven"]]), ("When was Vesk lit?", ["1872"])),
        "--docs",
        docs,
        "--model",
        "none",
    ]
    first = cli_json("eval", *options, "-o", "first.json", "--threshold", 0.6, status=1)
    assert (
        first["accuracy"],
        first["supported_citations"],
        first["steps"],
        first["cases"][1]["missing"],
    ) == (0.5, 1, 8, ["1872"])
    (docs / "vesk.html").write_text("<p>Vesk was lit in 1872.</p>")
    table = cli("eval", *options, "--compare", "first.json", "--threshold", 1).stdout
    assert (
        "2 of 2 right" in table
        and "Earlier: accuracy 50%" in table
        and "Fixed: When was Vesk lit?" in table
    )


def test_it_resumes_after_a_kill_within_one_total_budget(provider):
    provider.script, provider.padding = ["Yes."], 4000
    provider.fault = lambda request: "silent" if len(provider.requests) == 3 else None
    options = [
        "eval",
        cases(*((f"Q{n}", "yes") for n in range(20))),
        "--agent",
        f"{SHOP}:clerk",
        "--base-url",
        provider.url,
        "--id",
        "e",
        "--parallel",
        2,
    ]
    process = spawn(*options, "--budget", 0.6)
    until(lambda: sum(run.status == "done" for run in list_runs()) >= 3)
    kill(process)
    assert 3 <= cli_json(*options, "--budget", 0.6)["correct"] < 20 and provider.bill <= 0.6
    done, asked = sum(run.status == "done" for run in list_runs()), len(provider.requests)
    assert (
        cli_json(*options, "--budget", 5)["correct"] == 20
        and len(provider.requests) - asked == 20 - done
    )


@pytest.mark.parametrize(
    "data",
    [
        b'question,expect\n"Caf\xc3\xa9, where?",a|b;c\n',
        b'\xef\xbb\xbfMy cases;\r\n;\r\nQuestion;EXPECT\r\nCaf\xc3\xa9, where?;"a|b; c"\r\n;\r\n',
        "question\texpected\nCafé, where?\ta|b;c".encode("utf-16"),
        b'\n{"question": "Caf\\u00e9, where?", "expect": [["a", "b"], "c"], "other": 1}\r\n',
    ],
)
def test_case_files_as_people_save_them(data):
    Path("cases").write_bytes(data)
    assert load(Path("cases")) == [Case("Café, where?", (("a", "b"), ("c",)))]


@pytest.mark.parametrize(
    "text", ["", '{"question": "q"}', '{"question": "q", "expect": []}', "{", "a,b\n1,2"]
)
def test_bad_case_files_are_refused(text):
    Path("cases").write_text(text)
    with pytest.raises(UsageError, match="cases"):
        load(Path("cases"))


def test_a_fact_must_be_a_whole_word_or_number():
    assert all(
        [
            holds("It is 4.", "4"),
            holds("v 3.35.0", "3.35"),
            holds("READ  committed", "Read Committed"),
            holds("高47米", "47"),
            holds("4MB", "4"),
            holds("UTF-8", "8"),
            holds("5%-10%", "10%"),
            holds("1,200 m", "1200"),
        ]
    )
    assert not any(
        [
            holds("3.4", "4"),
            holds("14", "4"),
            holds("at -4", "4"),
            holds("-4", "4"),
            holds("**$-4**", "4"),
            holds("It is .4", "4"),
            holds("4.2", "4"),
            holds("4,000", "4"),
            holds("often", "ten"),
            holds("3.110", "3.11"),
        ]
    )
