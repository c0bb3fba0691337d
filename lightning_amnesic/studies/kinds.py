"""The three studies, by the name of their command."""

from typing import Any

from lightning_amnesic.studies.labels import labels
from lightning_amnesic.studies.layers import layers
from lightning_amnesic.studies.run import run
from lightning_amnesic.studies.settings import LabelsSettings, LayersSettings, RunSettings

STUDIES: dict[str, tuple[Any, type]] = {
    "run": (run, RunSettings),
    "labels": (labels, LabelsSettings),
    "layers": (layers, LayersSettings),
}
ERASER_DEFAULTS: dict[str, dict[str, Any]] = {"labels": {"rounds": 60}}
