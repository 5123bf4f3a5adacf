"""The same table in each format."""

import docx
import openpyxl
import pytest

from agentrt import check_claim, research
from tests.support.documents import at, passages, pdf, saved, text

CAPTION, HEADER = "Rents (in thousands of euros)", ["Depot", "2023", "2022"]
ROWS = [[f"Depot number {n}", f"1,{100 + n}", str(900 + n)] for n in range(50)]
ROWS[40] = ["Quillby", "", "777"]
TABLE = [HEADER, *ROWS]


def as_pdf():
    cells = (
        at(x, 60 + 13 * y, cell)
        for y, row in enumerate(TABLE)
        for x, cell in zip((50, 250, 330), row, strict=True)
        if cell
    )
    return pdf(at(50, 40, CAPTION) + "".join(cells))


def as_docx():
    document = docx.Document()
    document.add_paragraph(CAPTION)
    for row, words in zip(document.add_table(len(TABLE), 3).rows, TABLE, strict=True):
        for cell, word in zip(row.cells, words, strict=True):
            cell.text = word
    return saved(document)


def as_xlsx():
    book = openpyxl.Workbook()
    for row in [[CAPTION], [], *TABLE]:
        book.active.append(row)
    return saved(book)


def as_html():
    rows = "".join(f"<tr><td>{'<td>'.join(row)}" for row in TABLE)
    return f"<p>{CAPTION}</p><table>{rows}</table>"


def as_csv():
    return "\n".join([CAPTION, *map(";".join, TABLE)])


def as_markdown():
    return "\n".join([CAPTION, "", *(f"|{'|'.join(row)}|" for row in [HEADER, "---", *ROWS])])


FORMATS = {
    "pdf": as_pdf, "docx": as_docx, "xlsx": as_xlsx, "html": as_html, "csv": as_csv,
    "markdown": as_markdown,
}  # fmt: skip


@pytest.mark.parametrize("kind", FORMATS)
def test_every_passage_has_the_caption_the_header_and_whole_rows(kind):
    found = passages(kind, FORMATS[kind]())
    assert len(found) > 1
    assert {p.text[: p.rows_from] for p in found} == {f"{CAPTION}\nDepot | 2023 | 2022\n"}
    rows = [line for p in found for line in p.text[p.rows_from :].split("\n")]
    assert rows == [" | ".join(row) for row in ROWS]
    (quillby,) = (p for p in found if "Quillby" in p.text)
    assert check_claim("Quillby's rent was €777,000 in 2022.", [quillby]).vetoes == ()
    assert check_claim("Quillby's rent was €777 in 2022.", [quillby]).vetoes != ()


@pytest.mark.parametrize(
    ("kind", "place"), [("csv", "row 43"), ("xlsx", "row 44"), ("docx", "row 42")]
)
def test_a_citation_names_and_quotes_its_row(tmp_path, kind, place):
    data = FORMATS[kind]()
    (file := tmp_path / f"rents.{kind}").write_bytes(data.encode() if kind == "csv" else data)
    citation = research.run("Quillby", docs=file, model="none").citations[0]
    assert citation["place"].endswith(place)
    assert citation["claim"] == f"{CAPTION}\nDepot | 2023 | 2022\nQuillby |  | 777"


def test_spanning_cells_are_in_every_place_that_they_cover():
    html = """<table><tr><th rowspan=2>Route<th colspan=2>Fare<tr><th>Adult<th>Child
    <tr><td>Aby<td rowspan=2>30<td>10<tr><td>Bry<td>15</table>"""
    assert text("html", html) == "Route | Fare Adult | Fare Child\nAby | 30 | 10\nBry | 30 | 15"


def test_a_typesetters_columns_for_signs_and_gaps_are_merged():
    html = """<table><tr><td><td colspan=3>2023<td><td colspan=3>2022
    <tr><td>Sales<td>$<td>4,210<td><td><td>$<td>(980<td>)
    <tr><td>Costs<td colspan=2>12<td><td><td colspan=2>11<td></table>"""
    assert text("html", html) == "| 2023 | 2022\nSales | $4,210 | $(980)\nCosts | 12 | 11"


def test_a_row_of_units_belongs_to_the_header():
    (passage,) = passages("csv", "depot,rent,area\n,kEUR,m2\nAby,100,50\nBry,101,51")
    assert passage.text == "depot | rent kEUR | area m2\nAby | 100 | 50\nBry | 101 | 51"
    assert check_claim("Aby's rent is €100,000.", [passage]).vetoes == ()
    assert check_claim("Aby has 50,000 square metres.", [passage]).vetoes != ()


def test_each_cell_of_a_wide_table_has_its_columns_name():
    names = [f"c{n}" for n in range(20)]
    assert text("csv", f"{','.join(names)}\n1{',' * 19}2\n{'3,' * 19}4").startswith(
        "c0: 1 | c19: 2\n"
    )


def test_a_row_that_is_mostly_a_link_is_kept():
    html = "<table><tr><td><a href=x>The very long name of a child's seat</a><td>370</table>"
    assert text("html", html) == "The very long name of a child's seat | 370"


def test_a_csv_heading_over_several_columns_is_of_them_all():
    lines = ",2023,,2022,\nItem,H1,H2,H1,H2\nSales,1,2,3,4"
    assert text("csv", lines).startswith("Item | 2023 H1 | 2023 H2 | 2022 H1 | 2022 H2\n")


def test_figures_that_a_flex_box_sets_apart_do_not_run_together():
    tiles = "<span>Stores</span><span>120</span><span>135</span>"
    assert text("html", f"<div style='display:flex'>{tiles}</div>") == "Stores 120 135"
