"""Makes results display themselves, and convert to a DataFrame, once this module is imported.

`stored.results` cannot import `reporting`, which imports it, so the methods are attached here.
"""

from lightning_amnesic.reporting import notebook_html, to_frame
from lightning_amnesic.reporting.terminal import as_text
from lightning_amnesic.stored.results import LabelsResult, LayersResult, RunResult, ScanResult, Study, load_result

__all__ = ["LabelsResult", "LayersResult", "RunResult", "ScanResult", "load_result"]

Study.as_html = staticmethod(notebook_html)
Study.as_text = staticmethod(as_text)
Study.as_frame = staticmethod(to_frame)
