"""The choice of erasure method, and fitting by it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from pydantic import BaseModel

from lightning_amnesic.erasure.closed_form import leace, mean_projection
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.erasure.inlp import Probes, Round, inlp
from lightning_amnesic.erasure.probes import RidgeProbes, SvmProbes
from lightning_amnesic.erasure.rows import Rows
from lightning_amnesic.erasure.sklearn_probes import SklearnProbes, classifier
from lightning_amnesic.errors import require, unknown
from lightning_amnesic.results import Erasure

_TORCH_PROBES = {"svm": SvmProbes, "ridge": RidgeProbes}


@dataclass(frozen=True)
class Method:
    """How to erase the property.

    Args:
        method: `inlp` (the paper's), `leace`, or `mean` for mean projection.
        probe: INLP's probe: `svm`, `sgd` (the paper's released code), `ridge`, or the class path of a scikit-learn
            linear classifier.
        probe_options: Arguments for a scikit-learn probe.
        keep_mean: Project around the mean vector, not the origin. LEACE always does.
        tolerance: INLP stops once its probe's dev accuracy is within this of the majority.
        max_rounds: INLP gives up after this many rounds.
        rounds: Run exactly this many INLP rounds, whatever the probe's accuracy.
    """

    method: Literal["inlp", "leace", "mean"] = "inlp"
    probe: str = "svm"
    probe_options: dict[str, Any] = field(default_factory=dict)
    keep_mean: bool = False
    tolerance: float = 0.01
    max_rounds: int = 200
    rounds: int | None = None

    def __post_init__(self) -> None:
        if self.method not in ("inlp", "leace", "mean"):
            raise unknown("erasure method", self.method, ["inlp", "leace", "mean"])
        require(0 <= self.tolerance < 1, "--eraser.tolerance is a fraction: give 0.01 for one point.")
        require(self.max_rounds > 0, "--eraser.max_rounds must be 1 or more.")
        require(self.rounds is None or self.rounds > 0, "--eraser.rounds must be 1 or more.")
        if self.probe in _TORCH_PROBES:
            require(not self.probe_options, f"The {self.probe} probe takes no --eraser.probe_options. Leave them out.")
        else:
            classifier(self.probe, self.probe_options)


class Fit(BaseModel):
    """The story of one fit. `rounds` is empty for a closed-form method."""

    erasure: Erasure
    majority: float
    rounds: list[Round] = []


def majority(rows: Rows) -> float:
    """The share of the commonest label."""
    counts = torch.zeros(rows.classes, dtype=torch.long, device=rows.ranks.device)
    for chunk in rows:
        counts += torch.bincount(chunk.labels, minlength=rows.classes)
    counts = rows.ranks.total(counts)
    return int(counts.max()) / int(counts.sum())


def fit_eraser(
    method: Method, train: Rows, dev: Rows, seed: int, progress: Callable[[Round, float], None] = lambda *_: None
) -> tuple[Eraser, Fit]:
    """Fit on `train`. `dev` only tells INLP when to stop; `progress` gets each round and the dev majority."""
    moments, baseline = train.moments, majority(dev)
    require(
        (moments.counts > 0).sum() > 1,
        "The training sample holds one class only. Raise --data.max_train_tokens, or choose another property.",
    )
    rounds: list[Round] = []
    about: dict[str, Any] = {"stopped": "closed form"}
    if method.method == "leace":
        eraser = leace(moments)
    elif method.method == "mean":
        eraser = mean_projection(moments, method.keep_mean)
    else:
        probes: Probes
        if method.probe in _TORCH_PROBES:
            probes = _TORCH_PROBES[method.probe](train)
        else:
            probes = SklearnProbes(train, method.probe, method.probe_options, seed)
        good_enough = baseline + method.tolerance
        basis, rounds, stopped = inlp(
            probes,
            dev,
            good_enough,
            method.rounds or method.max_rounds,
            fixed=method.rounds is not None,
            progress=lambda latest: progress(latest, baseline),
        )
        eraser = Eraser.orthogonal(basis, moments.mean if method.keep_mean else None)
        complete = rounds[-1].accuracy <= good_enough
        about = {"probe": method.probe, "rounds": len(rounds), "stopped": stopped, "complete": complete}
    erasure = Erasure(
        method=method.method,
        keep_mean=method.keep_mean or method.method == "leace",
        variance_removed=eraser.variance_removed(moments.covariance),
        **about,
    )
    return eraser, Fit(erasure=erasure, majority=baseline, rounds=rounds)
