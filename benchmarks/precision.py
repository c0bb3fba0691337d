"""What bfloat16 does to a study's figures, for one eraser."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.measuring import row, scores
from lightning_amnesic.edits.closed_form import leace
from lightning_amnesic.lightning.evaluation import ConditionsModule
from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.engines.kernels import has_native_bfloat16
from lightning_amnesic.models.sites import HEAD
from lightning_amnesic.stats.scores import Tally

SIZES = {"masked": False, "max_train_tokens": 6000, "max_eval_tokens": 4000}


class SummedInFloat32(TorchDispatchMode):
    """A bfloat16 product as hardware makes it, with float32 sums. Torch's own emulation is many times slower."""

    def __torch_dispatch__(self, function: Any, _types: Any, args: Any = (), keywords: Any = None) -> Any:
        if function.__name__.startswith(("mm.", "addmm.", "linear.")) and args[0].dtype == torch.bfloat16:
            return function(*(None if x is None else x.float() for x in args), **keywords or {}).bfloat16()
        return function(*args, **keywords or {})


def compare(name: str, data_in: Callable[..., StudyData]) -> None:
    exact = data_in("float32", **SIZES)
    found: list[dict[str, Tally]] = []
    erasing = Intervention.erasing({HEAD: leace(exact.fit_data(exact.drawn, HEAD).train.moments)})
    for precision in ("bfloat16", "float32"):
        with nullcontext() if has_native_bfloat16(exact.ranks.device) else SummedInFloat32():
            data = data_in(precision, **SIZES)
            data.encode([HEAD], [data.drawn.dev])
            trial = f"{data.backbone.rounding():.1g} nats in the trial" if data.backbone.causal and found else ""
        module = ConditionsModule(data.task, {"amnesic": erasing})
        scores(module, data.batches(data.scored.dev, live=False))
        found.append(module.tallies)
    row(f"{name}: bfloat16 beside float32", trial, "", "")
    for condition, kind, scale in (("vanilla", "accuracy", 100), ("amnesic", "accuracy", 100), ("amnesic", "kl", 1)):
        half, full = (scale * each[condition].by_sentence[kind].sum() / len(data.scored.dev) for each in found)
        row(f"... {condition}/{kind}", f"{half:.3f}", f"{full:.3f}", f"{half - full:+.3f}")
