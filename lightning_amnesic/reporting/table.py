"""A table of strings, and its Markdown, CSV and LaTeX forms."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from lightning_amnesic.reporting.text import is_numeric, sentences, visible


@dataclass
class Table:
    """Plain text, with control characters spelt out; a missing value is an empty cell.

    `minor` lists the rows that only qualify the row above (its interval), and `breaks` the rows that start a group.
    """

    title: str
    columns: list[str]
    rows: list[list[str]]
    caption: str | None = None
    minor: frozenset[int] = frozenset()
    breaks: frozenset[int] = frozenset()

    def __post_init__(self) -> None:
        self.title = visible(self.title)
        self.columns = [visible(column) for column in self.columns]
        self.rows = [[visible(cell) for cell in row] for row in self.rows]
        self.caption = visible(self.caption) if self.caption else None

    @classmethod
    def of(cls, title: str, records: Iterable[Mapping[str, str]], caption: str | None = None) -> "Table":
        """A row for each record, without the columns that are empty throughout."""
        rows = list(records)
        names = dict.fromkeys(name for row in rows for name in row)
        columns = [name for name in names if any(row.get(name) for row in rows)]
        return cls(title, columns, [[row.get(name, "") for name in columns] for row in rows], caption)

    def records(self) -> list[dict[str, str]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def select(self, columns: Iterable[str]) -> "Table":
        """The table with only these columns, in this order. Names that it lacks are skipped."""
        kept = [self.columns.index(name) for name in columns if name in self.columns]
        return replace(
            self, columns=[self.columns[i] for i in kept], rows=[[row[i] for i in kept] for row in self.rows]
        )

    def display_columns(self) -> list[str]:
        """The column names to display: an interval beside its value is just "95% CI". CSV keeps the distinct names."""
        return ["95% CI" if name.endswith(" CI") and name[:-3] in self.columns else name for name in self.columns]

    def right_aligned(self) -> list[bool]:
        """For each column, whether it holds mostly numbers. The first names the rows, so it never does."""
        filled = [[row[i].lstrip("*? ") for row in self.rows if row[i]] for i in range(len(self.columns))]
        return [i > 0 and 2 * sum(map(is_numeric, cells)) > len(cells) for i, cells in enumerate(filled)]


def to_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return text if is_numeric(text) else re.sub(r"[\\`*_\[\]<>|$&~]", r"\\\g<0>", text)

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = line("---:" if right else "---" for right in table.right_aligned())
    lines = [f"**{escape(table.title)}**", "", line(map(escape, table.display_columns())), rule]
    lines += [line(map(escape, row)) for row in table.rows]
    return "\n".join(lines + (["", escape(table.caption)] if table.caption else [])) + "\n"


def to_csv(table: Table) -> str:
    def escape_formula(cell: str) -> str:
        # A spreadsheet runs such a cell as a formula unless an apostrophe comes first.
        formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+(\.\d+)?", cell)
        return f"'{cell}" if formula else cell

    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(escape_formula, row) for row in [table.columns, *table.rows])
    return out.getvalue()


_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # At the start of a row, the line break before it would take these as its own arguments.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)


def _latex(text: str) -> str:
    if is_numeric(text):
        return "{" + text.replace("-", "$-$") + "}" if "[" in text else text.replace("-", "$-$")
    # Doubled, these would be set as one dash or one quotation mark.
    return re.sub(r"([-',])(?=\1)", r"\1{}", text.translate(_LATEX))


def to_latex(table: Table) -> str:
    def line(cells: Sequence[str], minor: bool = False) -> str:
        shown = ["", *(rf"{{\scriptsize {_latex(cell)}}}" for cell in cells[1:])] if minor else map(_latex, cells)
        return " & ".join(shown) + r" \\"

    body = [
        ("\\midrule\n" if index in table.breaks else "") + line(row, index in table.minor)
        for index, row in enumerate(table.rows)
    ]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}, and XeLaTeX or LuaLaTeX with a suitable font for non-Latin text.",
        r"\begin{table*}",
        r"\centering\small",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join('r' if right else 'l' for right in table.right_aligned())}}}",
        r"\toprule",
        line(table.display_columns()),
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{_latex(sentences(f'{table.title}.', table.caption or ''))}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
