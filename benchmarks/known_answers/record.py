"""One case: a study's finding, beside the truth."""

from typing import Any

from pydantic import BaseModel

import lightning_amnesic
from lightning_amnesic.stored.results import Finding


class Case(BaseModel):
    """`truth` is used, unused or between, and `shifts` has its size by label and answer, where it is in log-odds.

    A stated `limit` of the method is reported apart.
    """

    seed: int
    family: str
    site: str
    truth: str
    found: Finding
    shifts: dict[str, dict[str, float]] = {}
    counterfactuals: bool = False
    limit: bool = False


def finding(model: Any, train: Any, dev: Any, device: str = "cpu", **settings: Any) -> Finding:
    """With the default settings, less INLP and the random controls, which no verdict reads."""
    trainer = {"enable_progress_bar": False, "accelerator": device}
    quick: dict[str, Any] = {"method": "leace", "controls": [], "control_seeds": 1, "examples": 0}
    found = lightning_amnesic.run(model, train, dev, trainer=trainer, precision="float32", **quick | settings)
    return Finding(**{name: getattr(found, name) for name in Finding.model_fields})
