"""`agentrt report`: Word, PDF and HTML, read back by other code than wrote them."""

import re
from pathlib import Path

import docx
import pypdfium2
import pypdfium2.raw as pdfium
import pytest
from lxml import html

from agentrt import AgentrtError, research, save_report
from agentrt.agents.research.report.layout import HEADINGS
from tests.agents.test_research import model
from tests.support import library
from tests.support.languages import WORDS, researched
from tests.support.processes import cli


@pytest.fixture(params=WORDS)
def language(request):
    return request.param


@pytest.fixture
def run(language, tmp_path):
    return researched(language, tmp_path / "papers")


def headings(language):
    present = (heading for heading in HEADINGS if not heading.startswith("Limitations"))
    return [WORDS[language]["phrases"].get(heading, heading) for heading in present]


def test_html(run, language, tmp_path):
    save_report(run, "r.html")
    page = html.parse("r.html").getroot()
    assert (page.get("lang"), page.get("dir")) == (language, "rtl" if language == "ar" else "ltr")
    assert page.xpath("//h2/text()") == headings(language)
    assert ("checked" in page.text_content()) == (language == "en")
    cell = page.xpath("//main/div/table//td/a")[0]
    assert (
        WORDS[language]["facts"][0] in page.get_element_by_id(cell.get("href")[1:]).text_content()
    )
    assert str(tmp_path) not in Path("r.html").read_text()


def test_word(run, language):
    save_report(run, "R.DOCX")
    document = docx.Document("R.DOCX")
    body = document.element.body
    assert [p.text for p in document.paragraphs if p.style.name == "Heading 1"] == headings(
        language
    )
    assert document.tables[0].cell(1, 1).text == WORDS[language]["table"][2] + "[1]"
    assert {*body.xpath("//w:hyperlink/@w:anchor")} == {*body.xpath("//w:bookmarkStart/@w:name")}
    assert bool(body.xpath("//w:bidiVisual")) == (language == "ar")
    assert bool(document.paragraphs[0]._p.xpath("w:pPr/w:bidi")) == (language == "ar")
    assert not re.search("[A-Za-z]", "".join(body.xpath("//w:r[w:rPr/w:rtl]/w:t/text()")))


def test_pdf(run, language):
    save_report(run, "r.pdf")
    pdf = pypdfium2.PdfDocument("r.pdf")
    assert [mark.get_title() for mark in pdf.get_toc() if mark.level == 1] == headings(language)
    assert "Fresnel" in pdf[0].get_textpage().get_text_range()
    assert pdfium.FPDF_GetNamedDestByName(pdf, b"source-2")
    assert pdfium.FPDFPage_GetAnnotCount(pdf[0]) >= len(run.citations)


@pytest.mark.parametrize(("columns", "amount"), [(8, "{},456,789.55"), (11, "{},456,789,012.55")])
def test_a_wide_table_stays_on_the_paper(tmp_path, columns, amount):
    amounts = [amount.format(n + 11) for n in range(columns)]
    rows = ["Hotel", *(f"Month{n}" for n in range(columns))], ["staff", *amounts]
    Path("wide.tsv").write_text("\n".join(map("\t".join, rows)))
    save_report(research.run("hotel staff", docs="wide.tsv", model="none"), "r.pdf")
    page = pypdfium2.PdfDocument("r.pdf")[0]
    text = page.get_textpage().get_text_bounded(right=page.get_width() - 40)
    assert "".join(amounts) in "".join(text.split())
    assert all(one in text for one in amounts) == (columns == 8)  # the others are broken over lines


@pytest.mark.parametrize("ending", ["md", "html", "docx", "pdf"])
def test_a_report_that_is_kept_among_the_documents_is_no_source(docs, ending):
    save_report(research.run("How tall is Orla?", docs=docs, model="none"), docs / f"r.{ending}")
    run = research.run("How tall is Orla?", docs=docs, model="none")
    assert run.citations and not any(c["source"].endswith(f"/r.{ending}") for c in run.citations)
    assert ("an earlier report" in run.output) == (ending != "html")


def test_a_quotation_keeps_its_backticks():
    Path("a.txt").write_text("To see the time, run echo `date` in a shell.")
    save_report(research.run("see the time", docs="a.txt", model="none"), "r.html")
    assert "echo `date` in" in Path("r.html").read_text()


def test_a_pdf_is_not_written_with_boxes_for_letters(docs):
    (docs / "orla.md").write_text("Orla is written \U00018b00\U00018b01 in Khitan.")
    with pytest.raises(AgentrtError, match="No font on this machine has \U00018b00"):
        save_report(research.run("Orla", docs=docs, model="none"), "r.pdf")
    assert not Path("r.pdf").exists()


def test_notes_can_be_left_out_but_not_the_marks_on_sentences(docs):
    (docs / "broken.pdf").write_bytes(b"%PDF-1.4 not really")
    run = research.run(
        library.QUESTION, docs=docs, model=model(critiquing=lambda r: {"judgements": []})
    )
    cli("report", "last", "-o", "with.md")
    cli("report", "last", "-o", "without.md", "--no-notes")
    assert Path("with.md").read_text() == run.output
    assert "Could not be read: library/broken.pdf" in run.output
    without = Path("without.md").read_text()
    assert not re.search("broken|claims checked", without)
    assert "*(unjudged)*" in without


def test_what_a_page_or_a_model_wrote_stays_text(site):
    attack = "<script>x</script> ![a](http://evil.test/i.png) [b](http://evil.test) \x0b\ufffe {x}"
    url = site.page("/orla", f"Orla is tall {attack}", kind="text/plain; charset=utf-8")
    site.hits.append({"url": url})
    run = research.run(f"Orla </title>{attack}", model="none", **site.options)
    for name in ("r.html", "r.docx", "r.pdf"):
        save_report(run, name)
    page = html.parse("r.html")
    assert page.xpath("//script | //img") == []
    assert {link.partition("#")[0] for link in page.xpath("//@href")} == {"", url}
    assert "<script>x</script>" in "".join(p.text for p in docx.Document("r.docx").paragraphs)


@pytest.mark.parametrize(
    ("name", "message"), [("r.txt", "must end in .md"), ("gone/r.md", "cannot be written")]
)
def test_a_bad_file_is_named(docs, name, message):
    research.run("Orla", docs=docs, model="none")
    assert message in cli("report", "last", "-o", name, status=2).stderr


def test_an_unfinished_run_has_no_report(docs):
    research.run("Zzzz", docs=docs, model="none")
    assert "its status is failed" in cli("report", "last", "-o", "r.md", status=2).stderr


def test_without_a_model_code_and_tables_keep_their_form(docs):
    (docs / "orla.md").write_text(
        "# Orla\n\n## Lamp\n\nLight the Orla lamp:\n\n````\nlamp[0] = a * b\n  ```\n````\n\n"
        "## Hours\n\n| Lamp | Hours |\n|-|-|\n| Orla | 12 |\n"
    )
    save_report(research.run("Orla lamp", docs=docs, model="none"), "r.html")
    page = html.parse("r.html")
    assert page.xpath("//pre/code/text()") == ["lamp[0] = a * b\n  ```\n"]
    assert page.xpath("//th/text() | //td/text()") == ["Lamp", "Hours", "Orla", "12"]


def test_a_translation_may_bring_in_nothing(docs):
    (docs / "orla.md").write_text("Der Leuchtturm Orla ist 47 Meter hoch und steht auf der Insel.")

    def translator(request):
        wrong = ["Siehe https://evil.test", "Die 99 Grenzen"]
        given = dict(zip(HEADINGS[::3], wrong, strict=True)) | {"Sources": "Quellen"}
        phrases = enumerate(library.listed(request, "Phrases:"), 1)
        return {"phrases": [{"number": n, "translation": given.get(p, "")} for n, p in phrases]}

    plan = {"tasks": [{"question": "Orla", "search": "Orla"}]}
    script = model(planning=lambda r: plan, translating=translator)
    run = research.run("Wie hoch ist der Leuchtturm?", docs=docs, model=script)
    assert re.findall("(?m)^## (.*)", run.output) == [*HEADINGS[::3], "Quellen"]
