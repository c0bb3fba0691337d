"""One sheet of an Excel or OpenDocument workbook, as a table."""

from collections.abc import Iterator

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from lightning_amnesic.data.readers import grid, rows
from lightning_amnesic.data.record import Record, shown
from lightning_amnesic.data.source import Source
from lightning_amnesic.data.textfile import TextFile
from lightning_amnesic.data.values import as_column
from lightning_amnesic.errors import AmnesicError, one_line, require, unknown


def read(file: TextFile, source: Source) -> Iterator[Record]:
    sheet, others = _sheet(file, source.sheet)
    where = f"{file.path}, sheet {shown(sheet.name)}"
    elsewhere = " To read another sheet, name it in --data.sheet." if others and not source.sheet else ""
    body = list(enumerate(_cells(sheet), 1))
    head = [(number, cells) for number, cells in body if any(cells)][: grid.SEARCHED_ROWS]
    require(head, f"{where} is empty. Give it the sentences.{elsewhere}")

    def place(number: int) -> str:
        return f"{where}, row {number}"

    if source.header is False:
        names = grid.numbered_names(len(head[0][1]))
    elif found := max(grid.headers([cells for _, cells in head], source), default=None):
        start, names = head[found[1]]
        body = body[start:]
    else:
        raise grid.no_header(place(head[0][0]), grid.trimmed(head[0][1]), source, elsewhere)
    return rows.records(grid.named_rows(names, body, source, where, place, ""), source, where)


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
            "password, save it without one."
        ) from error


def _cells(sheet: CalamineSheet) -> list[list[str]]:
    table = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    # Cells that are merged down a column show one value for all their rows.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in table[top + 1 : bottom + 1]:
            row[left : left + 1] = table[top][left : left + 1]
    return table


def _text(value: object) -> str:
    return str(as_column(value) if isinstance(value, int | float) else value).strip()
