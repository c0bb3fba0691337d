"""One sheet of an Excel or OpenDocument workbook, as a table."""

from collections.abc import Iterator

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from lightning_amnesic.data.readers import header, table
from lightning_amnesic.data.record import Record, shown
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.data.values import as_column
from lightning_amnesic.errors import AmnesicError, one_line, require, unknown


def read(file: TextFile, source: Source) -> Iterator[Record]:
    sheet, has_others = _sheet(file, source.sheet)
    where = f"{file.path}, sheet {shown(sheet.name)}"
    elsewhere = " To read another sheet, name it in --data.sheet." if has_others and not source.sheet else ""
    body = list(enumerate(_cells(sheet), 1))
    head = [(number, cells) for number, cells in body if any(cells)][: header.SEARCHED_ROWS]
    require(head, f"{where} is empty. Give it the sentences.{elsewhere}")

    def place(number: int) -> str:
        return f"{where}, row {number}"

    if source.header is False:
        names = header.numbered_names(len(head[0][1]))
    elif best := max(header.candidates([cells for _, cells in head], source), default=None):
        start, names = head[best[1]]
        body = body[start:]
    else:
        raise header.no_header(place(head[0][0]), header.trimmed(head[0][1]), source, elsewhere)
    return table.records(header.named_rows(names, body, source, where, place, ""), source, where)


def first_sheet(file: TextFile) -> list[list[str]]:
    return _cells(_sheet(file, None)[0])


def _sheet(file: TextFile, name: str | None) -> tuple[CalamineSheet, bool]:
    """The named sheet or else the first that a user sees, and whether there are others."""
    try:
        with file.path.open("rb") as stream:
            book = CalamineWorkbook.from_filelike(stream)
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        visible = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
        if name and name not in (names := [each.name for each in sheets]):
            raise AmnesicError(f"{file.path}: {unknown('sheet', name, names)}")
        require(name or visible, f"{file.path} shows no sheet of cells. Name one in --data.sheet.")
        return book.get_sheet_by_name(name or visible[0]), len(sheets) > 1
    except (CalamineError, OSError) as error:
        raise AmnesicError(
            f"{file.path} is no readable workbook ({one_line(error)}). If it is an archive, unpack it; if it has a "
            "password, save it without one; if it is text that was only named .xls, add --data.format csv."
        ) from error


def _cells(sheet: CalamineSheet) -> list[list[str]]:
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    # Cells that are merged down a column show one value for all their rows.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _text(value: object) -> str:
    return str(as_column(value) if isinstance(value, int | float) else value).strip()
