"""Lines and tables on a console. Everything is printed as `Text`, so that nothing from a corpus is read as markup."""

from dataclasses import replace

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.text import is_numeric, visible


def encodable(console: Console, text: str, style: str = "") -> Text:
    # A log file or an old console may lack the corpus's script, and that must not lose a finished study's table.
    return Text(visible(text).encode(console.encoding, "backslashreplace").decode(console.encoding), style)


def print_line(console: Console, text: str, style: str = "") -> None:
    console.print(encodable(console, text, style))


def _column_blocks(table: Table, width: int) -> list[dict[int, int]]:
    """Splits the columns into blocks that fit `width`. Each block maps a column's index to its minimum width.

    Numbers never wrap, and words only if they are very long.
    """

    def min_width(cell: str) -> int:
        return len(cell) if is_numeric(cell) else min(max(map(cell_len, cell.split()), default=0), 20)

    widths = [max(map(min_width, cells)) for cells in zip(table.columns, *table.rows, strict=True)]
    widths[0] = max(widths[0], min(max(cell_len(row[0]) for row in table.rows), width // 3))
    blocks = [{0: widths[0]}]
    for index in range(1, len(widths)):
        if len(blocks[-1]) > 1 and sum(blocks[-1].values()) + 2 * len(blocks[-1]) + widths[index] > width:
            blocks.append({0: widths[0]})
        blocks[-1][index] = widths[index]
    return blocks


def print_table(console: Console, table: Table) -> None:
    """A table that is too wide continues in further blocks, each of which repeats the first column."""
    rows = [["", *row[1:]] if index in table.minor else row for index, row in enumerate(table.rows)]
    rows = [[encodable(console, cell).plain for cell in row] for row in rows]  # an escape takes more room
    table, right = replace(table, columns=table.display_columns(), rows=rows), table.right_aligned()
    for block_index, widths in enumerate(_column_blocks(table, console.width)):
        console.print()
        if table.title and block_index == 0:
            print_line(console, table.title, "bold")
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        spare = console.width - sum(widths.values()) - 2 * (len(widths) - 1)
        # Spare room goes to the cells first, and only then to the headings.
        for lines in (rows, [table.columns]):
            for i in widths:
                extra = max(0, min(spare, max(cell_len(line[i]) for line in lines) - widths[i]))
                widths[i], spare = widths[i] + extra, spare - extra
        for i, width in widths.items():
            heading = encodable(console, table.columns[i])
            grid.add_column(heading, justify="right" if right[i] else "left", overflow="fold", width=width)
        for index, row in enumerate(rows):
            grid.add_row(*(encodable(console, row[i]) for i in widths), style="dim" if index in table.minor else None)
        console.print(grid)
    if table.caption:
        print_line(console, table.caption, "dim")
