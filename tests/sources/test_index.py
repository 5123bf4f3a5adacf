import os
from pathlib import Path

import pytest

from agentrt import ToolError
from agentrt.sources import index as indexing
from agentrt.sources.index import Index


@pytest.fixture
def index(docs):
    return Index(docs / "runs", [str(docs)])


def found(index, query):
    return [Path(passage.source).name for passage in index.search(query, 20).passages]


def test_only_changed_files_are_read_again(index, docs):
    assert (index.update().read, index.update().read) == (3, 0)
    (docs / "orla.md").write_text("Orla has fallen.")
    (docs / "ferries.txt").unlink()
    assert index.update().read == 1
    assert (found(index, "fallen"), found(index, "metres"), found(index, "ferries")) == (
        ["orla.md"],
        [],
        [],
    )


def test_what_is_hidden_ignored_or_outside_is_not_indexed(index, docs, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".gitignore").write_text("draft*\n")
    (docs / ".gitignore").write_text("bin\\\nbuild/\n*.log\n!keep.log\n")
    kept = ["Où est l'été.MD", "keep.log", "sub/README", os.fsdecode(b"bad\xff.txt")]
    for name in [
        *kept,
        ".env.txt",
        ".hidden/a.txt",
        "build/a.txt",
        "a.log",
        "sub/draft.md",
        "runs/r/report.md",
        "../outside/a.txt",
        "id_rsa",
        "secrets.yaml",
    ]:
        (docs / name).parent.mkdir(exist_ok=True, parents=True)
        (docs / name).write_text(f"zebra {name!a}")
    (docs / "link.txt").symlink_to(tmp_path / "outside/a.txt")
    (docs / "folder").symlink_to(tmp_path / "outside")
    os.mkfifo(docs / "pipe.txt")
    index.update()
    assert set(found(index, "zebra")) == {"Où est l'été.MD", "keep.log", "README", "bad\ufffd.txt"}


def test_unreadable_files_are_named_and_the_rest_go_on(index, docs, monkeypatch):
    monkeypatch.setattr(indexing, "LARGEST_FILE", 1000)
    for name, data in {
        "a.pdf": b"no",
        "b.xlsx": b"no",
        "c.txt": b"x" * 2000,
        "d.png": b"no",
        "e.txt": b"",
    }.items():
        (docs / name).write_bytes(data)
    for indexed in (index.update(), index.update()):
        assert [Path(problem.partition(":")[0]).name for problem in indexed.problems] == [
            "a.pdf",
            "b.xlsx",
            "c.txt",
        ]
        assert indexed.files == 3


@pytest.mark.parametrize(
    "query",
    [
        'orla" OR',
        "NEAR(orla",
        "title:orla*",
        "orla -^ '; DROP TABLE file",
        "ORLA\0",
        "orla-tall-height",
    ],
)
def test_a_query_is_only_ever_words(index, query):
    index.update()
    assert found(index, query) == ["orla.md"] and found(index, "?!") == []


def test_both_halves_of_a_question_get_passages(index, docs):
    for n in range(30):
        (docs / f"{n}.txt").write_text(f"Apple price {n}. Apple price. Apple.")
        (docs / f"other{n}.txt").write_text(f"Something else, {n}.")
    (docs / "pear.txt").write_text(
        "A long note, in which the price of a pear comes up once among many other words."
    )
    index.update()
    assert "pear.txt" in found(index, "What is the apple price and the pear price?")[:3]


def test_only_indexed_documents_can_be_read(index, docs):
    index.update()
    with pytest.raises(ToolError, match="not among"):
        index.document(str(docs / "../.config"))


def test_a_damaged_index_is_built_again(index):
    index.update()
    index.path.write_bytes(b"garbage" * 1000)
    assert index.update().read == 3


def test_parts_of_a_camel_case_name_are_found(index, docs):
    (docs / "a.js").write_text("function getMarmotSize() {}")
    index.update()
    assert found(index, "marmot") == found(index, "getMarmotSize") == ["a.js"]


def test_other_files_are_counted_by_kind(index, docs):
    for name in ("a.PNG", "b.png", "c.zip"):
        (docs / name).write_bytes(b"no")
    assert index.update().passed_over == "2 .png, 1 .zip"


def test_a_question_finds_the_file_that_it_names(index, docs):
    (docs / "NorthFerry").mkdir()
    for n, name in enumerate(["NorthFerry/r_2018", "NorthFerry/r_2019", "Bry_2018", "Bry_2019"]):
        (docs / f"{name}.md").write_text(f"# Report\nRevenue was {n + 5}.")
    index.update()
    assert found(index, "What was North Ferry's FY2019 revenue?")[0] == "r_2019.md"
    assert found(index, "Bry revenue in FY18")[0] == "Bry_2018.md"


def test_copies_are_merged_unless_a_word_or_a_figure_differs(index, docs):
    text = " ".join(f"word{chr(97 + n)}{chr(97 + m)}" for n in range(8) for m in range(8))
    endings = ("rent is 5", "Rent is  5.", "rent is 6", "rent is not 5")
    for name, ending in zip("abcd", endings, strict=True):
        (docs / f"{name}.txt").write_text(f"{text} {ending}")
    index.update()
    assert sorted(found(index, "rent")) == ["a.txt", "c.txt", "d.txt"]


def test_the_point_of_a_long_question_may_come_last(index):
    index.update()
    preamble = " ".join(f"filler{chr(97 + n)}{chr(97 + m)}" for n in range(20) for m in range(20))
    assert found(index, f"{preamble}. How many metres tall is Orla?")[0] == "orla.md"


def test_a_search_says_which_words_are_nowhere(index):
    index.update()
    assert index.search("Orla's lighthouses and penguins", 20).absent == ("penguins",)
