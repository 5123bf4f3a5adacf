import shutil

import pytest
from playwright.sync_api import sync_playwright

from agentrt import check_claim
from agentrt.sources.passages import Passage
from tests.support.documents import at, passages, pdf, read, text, warning

PROSE = "The lighthouse stands on the northern cape and has guided ships for many years"


def row(y, *cells):
    return "".join(at(50 + 100 * n, y, cell) for n, cell in enumerate(cells) if cell)


def lines(y, *texts, x=50):
    return "".join(at(x, y + 12 * n, one) for n, one in enumerate(texts))


def test_every_page_of_a_pdf_is_read_and_cited_by_page():
    assert read("pdf", pdf(*[""] * 39, "The fact.")) == [("", "The fact.", "page=40")]
    assert (
        Passage("p", "/a b/é.pdf", "T", "", "x", "page=40").link()
        == "file:///a%20b/%C3%A9.pdf#page=40"
    )


def test_a_table_drawn_column_by_column():
    columns = lines(100, "Depot", "Aby", "Bry", "Cry") + lines(100, "Rent", "10", "20", "30", x=200)
    assert text("pdf", pdf(columns)) == "Depot | Rent\nAby | 10\nBry | 20\nCry | 30"


def test_a_table_that_is_set_sideways():
    table = row(300, "Depot", "2023", "2022") + row(312, "Aby", "", "7") + row(324, "Bry", "1", "2")
    assert (
        text("pdf", pdf(f"0 1 -1 0 700 0 cm {table}"))
        == "Depot | 2023 | 2022\nAby |  | 7\nBry | 1 | 2"
    )


def test_a_table_keeps_its_header_on_the_next_page():
    first = at(50, 680, "Rents (in millions)") + row(700, "Depot", "2023") + row(712, "Aby", "10")
    second = row(60, "Bry", "20") + row(72, "Cry", "30")
    assert read("pdf", pdf(first, second))[1][1:] == (
        "Rents (in millions)\nDepot | 2023\nBry | 20\nCry | 30",
        "page=2",
    )


def test_a_scale_that_is_stated_once_reaches_later_prose():
    notes = at(50, 60, "(amounts in millions)") + lines(90, PROSE, PROSE, PROSE)
    later = passages(
        "pdf", pdf(notes, "Claims were $1,257.", "A fee of $2 million is due.", "It is $5.")
    )
    assert [p.heading for p in later[1:]] == ["(amounts in millions)", "", ""]


def test_a_running_header_is_read_once_and_page_numbers_never():
    pages = [
        at(50, 30, "Orla Ltd") + lines(100, f"Fact {name}.", "More.") + at(300, 770, str(n))
        for n, name in enumerate("ABCD", 7)
    ]
    assert [passage.text for passage in passages("pdf", pdf(*pages))] == [
        "Orla Ltd\nFact A. More.",
        *(f"Fact {name}. More." for name in "BCD"),
    ]


def test_the_documents_own_words_say_which_hyphens_are_real():
    assert "long-term debt" in text("pdf", pdf(lines(100, "It has long-", "term debt.")))
    split = lines(
        100,
        "An international inter-",
        "national deal of a long-",
        "term kind, for a har-",
        "bour, is long in its term.",
    )
    assert "international international deal of a long-term kind, for a harbour" in text(
        "pdf", pdf(split)
    )


def test_a_raised_figure_is_not_a_digit():
    assert text("pdf", pdf(at(50, 100, "It is 10") + at(81, 96, "6", size=6))) == "It is 10^6"


def test_a_filled_form():
    field = "<</Subtype/Widget/FT/%s/T(%s)/V%s/Rect[120 %d 200 %d]>>"
    fields = field % ("Tx", "a", "(9,000)", 688, 702) + field % ("Btn", "b", "/Off", 668, 682)
    form = pdf(
        at(50, 100, "Deposit:") + at(50, 120, "Pets:"),
        catalog="/AcroForm<</Fields[]>>",
        page=f"/Annots[{fields}]",
    )
    assert text("pdf", form) == "Deposit: | 9,000\nPets: | ☐"


def test_a_scan_with_a_stamp_is_named():
    picture = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID a EI Q "
    assert warning("pdf", pdf("Text.", picture + at(50, 20, "Received"))).endswith("OCR: 2")


@pytest.fixture(scope="module")
def printed():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        yield lambda html: page.set_content(html) or text("pdf", page.pdf())


@pytest.mark.parametrize("alignment", ["top", "middle", "bottom"])
def test_wrapped_cells_as_a_browser_prints_them(printed, alignment):
    rows = [
        ["Party", "Duty", "Deadline"],
        [
            "The tenant of the northern depot",
            "Keeps the roof and the gutters in good repair, and pays for storms",
            "Within 30 days",
        ],
        ["Landlord", "Insures it", "Each year before the first of March at the latest"],
    ]
    html = "".join(f"<tr valign={alignment}><td>{'<td>'.join(cells)}" for cells in rows)
    assert printed(f"<table width=450 cellpadding=8>{html}</table>") == "\n".join(
        map(" | ".join, rows)
    )


def test_columns_of_prose_are_read_one_after_the_other(printed):
    paragraphs = [f"{name}: {PROSE}, and {PROSE.lower()}." for name in "ABCD"]
    html = f"<div style='columns:2;text-align:justify'><p>{'<p>'.join(paragraphs)}</div>"
    assert printed(html).split() == " ".join(paragraphs).split()


def test_arabic_comes_in_reading_order(printed):
    words = "السلام عليكم لا يوجد إيجار والأسعار ثابتة"
    assert printed(f"<p dir=rtl>{words}</p>") == words


def test_a_scale_does_not_bind_the_table_of_another_section():
    first = at(50, 100, "(in millions)") + row(115, "Item", "2023") + row(127, "Sales", "4,210")
    second = at(50, 190, "Director fees", 16) + row(215, "Name", "Fee") + row(227, "Ann", "$850")
    sales, fees = passages("pdf", pdf(first + second))
    assert check_claim("Sales were $4,210.", [sales]).vetoes != ()
    assert check_claim("Ann was paid $850.", [fees]).vetoes == ()
    assert "could not tell the scale" in check_claim("Ann: $850 million.", [fees]).doubts[-1]
