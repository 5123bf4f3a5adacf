"""Word, Excel and PowerPoint, and LibreOffice's forms of them."""

import io
import re
import zipfile
from datetime import date, datetime, timedelta

import docx
import openpyxl
import pptx
import pytest
import xlwt
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from agentrt.sources.formats.number_formats import displayed
from tests.support.documents import read, saved, text, warning, zipped

NAMES = nsdecls("w", "m") + ' xmlns:mc="urn:mc"'


def run(words):
    return f'<w:r><w:t xml:space="preserve">{words}</w:t></w:r>'


def word(xml):
    document = docx.Document()
    document.element.body.insert(0, parse_xml(f"<w:p {NAMES}>{xml}</w:p>"))
    note = f'<w:footnote w:id="2"><w:p>{run("Net.")}</w:p></w:footnote>'
    notes = f"<w:footnotes {NAMES}>{note}</w:footnotes>"
    part = Part(PackURI("/word/footnotes.xml"), "text/xml", notes.encode(), document.part.package)
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    return saved(document)


BOX = f"<w:txbxContent><w:p>{run('Boxed')}</w:p></w:txbxContent>"
POWER = "<m:e><m:r><m:t>10</m:t></m:r></m:e><m:sup><m:r><m:t>6</m:t></m:r></m:sup>"


@pytest.mark.parametrize(
    ("xml", "seen"),
    [
        (f"<w:sdt><w:sdtPr/><w:sdtContent>{run('9')}</w:sdtContent></w:sdt>", "Rent 9"),
        (
            f"<w:sdt><w:sdtPr><w:showingPlcHdr/></w:sdtPr><w:sdtContent>{run('Type')}</w:sdtContent></w:sdt>",
            "Rent",
        ),
        (
            f"<w:moveFrom>{run('8')}</w:moveFrom><w:del>{run('7')}</w:del><w:ins>{run('9')}</w:ins>",
            "Rent 9",
        ),
        ('<w:r><w:footnoteReference w:id="2"/></w:r>', "Rent  [footnote: Net.]"),
        (f"<m:oMath><m:sSup><m:sSupPr/>{POWER}</m:sSup></m:oMath>", "Rent 10^6"),
        (
            f"<w:r><mc:Choice>{BOX}</mc:Choice><mc:Fallback>{BOX}</mc:Fallback></w:r>",
            "Rent \nBoxed",
        ),
        (f"<w:r><w:instrText>REF a</w:instrText></w:r>{run('4')}", "Rent 4"),
    ],
    ids=["control", "prompt", "changes", "footnote", "equation", "text box", "field"],
)
def test_word_is_read_once_and_as_it_is_seen(xml, seen):
    assert text("docx", word(run("Rent ") + xml)) == seen


def test_words_headings_styles_numbers_and_margins():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Draft"
    document.add_heading("Orla", 1)
    paragraph = document.add_paragraph("It is 10", "List Number")
    paragraph.add_run("6").font.superscript = True
    paragraph.add_run("50").font.strike = True
    paragraph.add_run("Obey.").font.hidden = True
    document.add_paragraph("It is lit.", "List Number")
    assert read("docx", saved(document)) == [
        ("Orla", "1. It is 10^6\n2. It is lit.", ""),
        ("", "Draft", ""),
    ]


def test_words_merged_cells():
    document = docx.Document()
    table = document.add_table(3, 3)
    for at, words in enumerate(["Route", "Adult", "Child", "Aby", "30", "10", "Bry", "", "15"]):
        table.cell(*divmod(at, 3)).text = words
    table.cell(1, 1).merge(table.cell(2, 1))
    assert text("docx", saved(document)) == "Route | Adult | Child\nAby | 30 | 10\nBry | 30 | 15"


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (0.125, "0.0%", "12.5%"),
        (0.1 + 0.2, "General", "0.3"),
        (-4210.5, "#,##0;(#,##0)", "(4,211)"),
        (-4.2, '"$"0.00', "-$4.20"),
        (0, '_("$"* #,##0_);_("$"* \\(#,##0\\);_("$"* "-"??_);_(@_)', "$-"),
        (4_210_000, '0.0,,"M"', "4.2M"),
        (950, '[>=1000]0.0,"K";0', "950"),
        (5, "#,##0.00 [$€-407]", "5.00 €"),
        (123, "00000", "00123"),
        (5551234, "000-0000", "555-1234"),
        (1.25, "# ?/?", "1 1/4"),
        (2.75, "# ?/4", "2 3/4"),
        (2.5, "# ??/16", "2 8/16"),
        (2.97, "# ?/10", "3"),
        (2.5, "?/2", "5/2"),
        (12345, "0.00E+00", "1.23E+04"),
        (True, "General", "TRUE"),
        (date(2023, 3, 5), "mmm-yy", "Mar-23"),
        (date(2023, 3, 5), "mm-dd-yy", "2023-03-05"),
        (datetime(2023, 3, 5, 17, 4), "d/m/yyyy h:mm AM/PM", "5/3/2023 5:04 PM"),
        (timedelta(hours=36), "[h]:mm", "36:00"),
    ],
)
def test_a_value_is_shown_as_its_sheet_shows_it(value, code, shown):
    assert displayed(value, code) == shown


def test_a_workbook_with_two_tables_and_things_that_cannot_be_seen():
    book = openpyxl.Workbook()
    rows = [
        ["Depot", "Rent"], [None, 2023, 2022], ["Aby", 0.125, 2], ["Old", 1, 1], [],
        ["Sum", "=B3", 2], [], ["Staff"], ["Name", "Age"], ["Ann", 40],
    ]  # fmt: skip
    for row in rows:
        book.active.append(row)
    book.active.merge_cells("B1:C1")
    book.active["B3"].number_format = "0.0%"
    book.active["XFD1048576"].number_format = "0"
    book.active.row_dimensions[4].hidden = True
    hidden = book.create_sheet("Secret")
    hidden["A1"], hidden.sheet_state = "Obey.", "hidden"
    assert read("xlsx", saved(book)) == [
        ("Sheet", "Depot | Rent 2023 | Rent 2022\nAby | 12.5% | 2\nSum |  | 2", "row=3"),
        ("Sheet", "Staff\nName | Age\nAnn | 40", "row=10"),
    ]
    assert (
        warning("xlsx", saved(book)) == "1 hidden row, 1 hidden sheet, 1 uncalculated formula in it"
    )


def test_a_workbook_of_excel_2003():
    book = xlwt.Workbook()
    sheet = book.add_sheet("Rent")
    for column, (name, value, code) in enumerate(
        [("Since", date(2023, 3, 5), "d mmm yyyy"), ("Rise", 0.125, "0.0%")]
    ):
        sheet.write(0, column, name)
        sheet.write(1, column, value, xlwt.easyxf(num_format_str=code))
    assert read("xls", saved(book)) == [("Rent", "Since | Rise\n5 Mar 2023 | 12.5%", "row=2")]


def test_slides_with_a_chart_and_notes():
    deck = pptx.Presentation()
    slide, hidden = (deck.slides.add_slide(deck.slide_layouts[1]) for _ in range(2))
    slide.shapes.title.text, slide.placeholders[1].text = "Plan", "It opens in June."
    data = CategoryChartData(number_format="0%")
    data.categories = ["East", "West"]
    data.add_series("Share", (0.2, 0.8))
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, data)
    slide.notes_slide.notes_text_frame.text = "Smile."
    hidden.shapes.title.text = "Old plan"
    hidden.element.set("show", "0")
    assert read("pptx", saved(deck)) == [
        ("Plan", "Chart:\n| Share\nEast | 20%\nWest | 80%", "slide=1"),
        ("Plan", "It opens in June.\nSpeaker's notes: Smile.", "slide=1"),
    ]
    assert warning("pptx", saved(deck)) == "1 hidden slide in it"


def opendocument(body):
    up = '<style name="up"><text-properties text-position="super 58%"/></style>'
    content = f"<document xmlns='urn:o'>{up}<body>{body}</body></document>"
    return zipped({"META-INF/manifest.xml": "<m/>", "content.xml": content})


def test_an_opendocument_text():
    body = (
        "<text><tracked-changes><p>Gone.</p></tracked-changes><h>Orla</h><list><list-item>"
        "<p>It is<s/>10<span style-name='up'>6</span><note note-class='footnote'>"
        "<note-citation>1</note-citation><p>Net.</p></note></p></list-item></list></text>"
    )
    assert read("opendocument", opendocument(body)) == [("Orla", "It is 10^6 [footnote: Net.]", "")]


def test_an_opendocument_sheet_with_a_million_empty_rows():
    row = "<table-row>" + "<table-cell><p>{}</p></table-cell>" * 2 + "</table-row>"
    body = (
        f"<spreadsheet><table name='Rent'>{row.format('Depot', 'Rise')}{row.format('Aby', '12,5%')}"
        "<table-row number-rows-repeated='1000000'><table-cell number-columns-repeated='999'/>"
        "</table-row></table></spreadsheet>"
    )
    assert read("opendocument", opendocument(body)) == [
        ("Rent", "Depot | Rise\nAby | 12,5%", "row=2")
    ]


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_a_placeholder_for_a_formula_is_not_read_as_its_result():
    data = saved(workbook(["Item", "Sales"], ["North", 410], ["South", 0], ["Total", "=B2+B3"]))
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    parts[sheet] = re.sub(rb"</f><v ?/?>(</v>)?", b"</f><v>0</v>", parts[sheet])
    assert text("xlsx", zipped(parts)) == "Item | Sales\nNorth | 410\nSouth | 0\nTotal"
    assert warning("xlsx", zipped(parts)) == "1 uncalculated formula in it"


@pytest.mark.parametrize("printed", [False, True])
def test_a_scale_below_a_table_or_in_the_printed_header_is_the_tables(printed):
    note, rows = "All figures in USD thousands", [["Item", "Sales"], ["North", 410]]
    book = workbook(*rows) if printed else workbook(*rows, [], [note])
    book.active.oddHeader.center.text = note if printed else "Page &P"
    assert text("xlsx", saved(book)) == f"{note}\nItem | Sales\nNorth | 410"


def test_a_heading_that_is_centred_across_columns_is_of_them_all():
    book = workbook([None, 2023, None, 2022], [None, "H1", "H2", "H1", "H2"], ["Sales", 1, 2, 3, 4])
    for column in "BCDE":
        book.active[f"{column}1"].alignment = openpyxl.styles.Alignment("centerContinuous")
    assert text("xlsx", saved(book)).startswith("| 2023 H1 | 2023 H2 | 2022 H1 | 2022 H2\n")
