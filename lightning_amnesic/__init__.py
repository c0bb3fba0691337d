"""Amnesic probing: does a model use a property, or only encode it?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_amnesic.api import labels, layers, run
    from lightning_amnesic.callbacks.erasure import ErasureCallback, INLPCallback
    from lightning_amnesic.corpora import Record, Sentence
    from lightning_amnesic.erasure.arrays import audit, fit_eraser
    from lightning_amnesic.erasure.eraser import Eraser
    from lightning_amnesic.erasure.fitting import Fitter
    from lightning_amnesic.errors import AmnesicError
    from lightning_amnesic.hooks import erasing
    from lightning_amnesic.modules.amnesic import AmnesicModule
    from lightning_amnesic.modules.data import AmnesicDataModule
    from lightning_amnesic.notebook import LabelsResult, LayersResult, RunResult, load_result
    from lightning_amnesic.results import Audit

__version__ = "0.3.0.dev0"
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
    "Sentence",
    "audit",
    "erasing",
    "fit_eraser",
    "labels",
    "layers",
    "load_result",
    "run",
]

# Imported on first use, so that `amnesic --help` and `amnesic inspect` do not wait for torch.
_HOMES = {
    "api": ("labels", "layers", "run"),
    "hooks": ("erasing",),
    "callbacks.erasure": ("ErasureCallback", "INLPCallback"),
    "corpora": ("Record", "Sentence"),
    "erasure.eraser": ("Eraser",),
    "erasure.arrays": ("audit", "fit_eraser"),
    "erasure.fitting": ("Fitter",),
    "results": ("Audit",),
    "errors": ("AmnesicError",),
    "modules.amnesic": ("AmnesicModule",),
    "modules.data": ("AmnesicDataModule",),
    "notebook": ("LabelsResult", "LayersResult", "RunResult", "load_result"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
