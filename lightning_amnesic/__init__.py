"""Amnesic probing: does a model use a property, or only encode it?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_amnesic.data import Record, Sentence
    from lightning_amnesic.edits.arrays import audit, fit_eraser
    from lightning_amnesic.edits.eraser import Eraser
    from lightning_amnesic.edits.erasing import erasing, steering
    from lightning_amnesic.edits.fitting import Fitter
    from lightning_amnesic.errors import AmnesicError
    from lightning_amnesic.lightning.callbacks.erasure import ErasureCallback, INLPCallback
    from lightning_amnesic.lightning.datamodule import AmnesicDataModule
    from lightning_amnesic.lightning.module import AmnesicModule
    from lightning_amnesic.reporting.notebook import LabelsResult, LayersResult, RunResult, ScanResult, load_result
    from lightning_amnesic.stored.results import Audit
    from lightning_amnesic.studies.api import labels, layers, run, scan

__version__ = "0.3.0"
__all__ = [
    "AmnesicDataModule",
    "AmnesicError",
    "AmnesicModule",
    "Audit",
    "Eraser",
    "ErasureCallback",
    "Fitter",
    "INLPCallback",
    "LabelsResult",
    "LayersResult",
    "Record",
    "RunResult",
    "ScanResult",
    "Sentence",
    "audit",
    "erasing",
    "fit_eraser",
    "labels",
    "layers",
    "load_result",
    "run",
    "scan",
    "steering",
]

# Imported on first use, so that `amnesic --help` and `amnesic inspect` do not wait for torch.
_HOMES = {
    "studies.api": ("labels", "layers", "run", "scan"),
    "edits.erasing": ("erasing", "steering"),
    "lightning.callbacks.erasure": ("ErasureCallback", "INLPCallback"),
    "data": ("Record", "Sentence"),
    "edits.eraser": ("Eraser",),
    "edits.arrays": ("audit", "fit_eraser"),
    "edits.fitting": ("Fitter",),
    "stored.results": ("Audit",),
    "errors": ("AmnesicError",),
    "lightning.module": ("AmnesicModule",),
    "lightning.datamodule": ("AmnesicDataModule",),
    "reporting.notebook": ("LabelsResult", "LayersResult", "RunResult", "ScanResult", "load_result"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
