"""Excel's workbooks, with each value as the sheet displays it."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable
from typing import Any

from agentrt.sources.formats.builder import Builder
from agentrt.sources.formats.number_formats import displayed
from agentrt.sources.formats.sheets import Sheet
from agentrt.sources.formats.word import refuse_ole

_NEVER_CALCULATED = re.compile(rb"(?:</f>|<f [^>]*/>)(?:<v ?/>|<v></v>)?</c>")
_RESULT = re.compile(rb"(?:</f>|<f [^>]*/>)<v>([^<]+)</v>")


def read_xlsx(data: bytes, out: Builder) -> None:
    import openpyxl

    refuse_ole(data)
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(io.BytesIO(data), data_only=True, keep_links=False)
        uncalculated = _clear_placeholders(data, book)
    for page in book.worksheets:
        sheet = Sheet(page.title, hidden=page.sheet_state != "visible", notes=_printed(page))
        # iter_rows would make every cell up to the last one that has a border or a colour.
        for (row, column), cell in page._cells.items():
            note = f" [comment: {cell.comment.text}]" if cell.comment else ""
            sheet.put(row, column, displayed(cell.value, cell.number_format) + note)
            # "Centre across selection" looks like a merge, and is a style of the empty cells.
            if cell.value is None and cell.alignment.horizontal == "centerContinuous":
                sheet.merge(row, row, column - 1, column)
        for merged in page.merged_cells.ranges:
            sheet.merge(merged.min_row, merged.max_row, merged.min_col, merged.max_col)
        sheet.hidden_rows = {n for n, row in page.row_dimensions.items() if row.hidden}
        sheet.hidden_columns = {
            number
            for column in page.column_dimensions.values()
            if column.hidden
            for number in range(column.min, column.max + 1)
        }
        sheet.write(out)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        out.unread["picture"] += len(_matching(names, "xl/media/.+"))
        out.unread["chart"] += len(_matching(names, r"xl/charts/chart\w*\.xml"))
        for name in _matching(names, r"xl/drawings/\w+\.xml"):
            out.unread["text shape"] += len(re.findall(rb"<(?:\w+:)?txBody>", archive.read(name)))
        for name in _matching(names, r"xl/worksheets/\w+\.xml"):
            # A program wrote these, and no spreadsheet has opened the file since.
            cells = re.sub(rb'<c [^>]*t="str".*?</c>', b"", archive.read(name))
            uncalculated += len(_NEVER_CALCULATED.findall(cells))
    out.unread["uncalculated formula"] += uncalculated


def _clear_placeholders(data: bytes, book: Any) -> int:
    """XlsxWriter stores 0 for every formula, and asks for them to be calculated on opening."""
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        sheets = _matching(archive.namelist(), r"xl/worksheets/\w+\.xml")
        flagged = _matching(archive.namelist(), "xl/workbook.xml")
        if not any(b'fullCalcOnLoad="1"' in archive.read(name) for name in flagged):
            return 0
        results = {found for name in sheets for found in _RESULT.findall(archive.read(name))}
    if results != {b"0"}:
        return 0
    formulas = [
        book[page.title]._cells[place]
        for page in openpyxl.load_workbook(io.BytesIO(data), keep_links=False).worksheets
        for place, cell in page._cells.items()
        if cell.data_type == "f"
    ]
    for cell in formulas:
        cell.value = None
    return len(formulas)


def _printed(page: Any) -> list[str]:
    """The header and footer of a printed sheet, without those that only number its pages."""
    margins = (page.oddHeader, page.oddFooter)
    parts = (part.text for one in margins for part in (one.left, one.center, one.right))
    texts = (re.sub(r"&([&A-Z])", lambda code: "&" * (code[1] == "&"), p or "") for p in parts)
    return [text for text in texts if not re.fullmatch(r"(?i)\W*(page)?\W*(of)?\W*", text)]


def _matching(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name)]


def read_xls(data: bytes, out: Builder) -> None:
    import xlrd

    book = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True)
    convert = {
        xlrd.XL_CELL_DATE: lambda value: xlrd.xldate_as_datetime(value, book.datemode),
        xlrd.XL_CELL_BOOLEAN: bool,
        xlrd.XL_CELL_ERROR: xlrd.error_text_from_code.get,
    }
    for page in book.sheets():
        sheet = Sheet(page.name, hidden=bool(page.visibility))
        for row in range(page.nrows):
            for column, cell in enumerate(page.row(row)):
                style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
                value = convert[cell.ctype](cell.value) if cell.ctype in convert else cell.value
                sheet.put(row + 1, column + 1, displayed(value, (style and style.format_str) or ""))
        for top, below, left, beyond in page.merged_cells:
            sheet.merge(top + 1, below, left + 1, beyond)
        sheet.hidden_rows = {n + 1 for n, row in page.rowinfo_map.items() if row.hidden}
        sheet.hidden_columns = {n + 1 for n, column in page.colinfo_map.items() if column.hidden}
        sheet.write(out)
