"""Results as terminal tables, figures, HTML, Markdown, CSV and LaTeX. Nothing here imports torch."""

from lightning_amnesic.reporting.comparison import format_comparison
from lightning_amnesic.reporting.frame import to_frame
from lightning_amnesic.reporting.report import notebook_html, write_comparison, write_report, write_tables
from lightning_amnesic.reporting.study_tables import tables
from lightning_amnesic.reporting.table import Table
from lightning_amnesic.reporting.terminal import print_comparison, print_result

__all__ = [
    "Table",
    "format_comparison",
    "notebook_html",
    "print_comparison",
    "print_result",
    "tables",
    "to_frame",
    "write_comparison",
    "write_report",
    "write_tables",
]
