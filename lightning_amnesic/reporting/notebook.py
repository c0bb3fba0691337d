"""Results as Python users get them: able to show themselves in a notebook, and to become a DataFrame.

`reporting` reads results, so results cannot import it. This module knows both, and joins them.
"""

from lightning_amnesic.reporting import notebook_html, to_frame
from lightning_amnesic.stored.results import LabelsResult, LayersResult, RunResult, Study, load_result

__all__ = ["LabelsResult", "LayersResult", "RunResult", "load_result"]

Study.as_html = staticmethod(notebook_html)
Study.as_frame = staticmethod(to_frame)
