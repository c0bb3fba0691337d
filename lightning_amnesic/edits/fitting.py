"""What all erasure methods share: their settings, the `Fitter` base class, and the record of a fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.inlp import Round
from lightning_amnesic.edits.probes.problems import problem_of
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.errors import require
from lightning_amnesic.stored.results import Erasure

Watcher = Callable[[list[Round], float], None]
"""A progress callback, called with INLP's rounds so far and the value of `Round.watched` at which it will stop."""


@dataclass(frozen=True)
class Method:
    """How to erase the property.

    Args:
        method: `inlp` (the paper's), `leace` (the default for a number), `mean` for mean projection, or
            module.name of your own function or Fitter.
        probe: INLP's probe: `svm`, `sgd` (the paper's released code), `ridge`, or the class path of a scikit-learn
            linear classifier.
        probe_options: Arguments for a scikit-learn probe.
        keep_mean: Project around the mean vector, not the origin. LEACE always does.
        tolerance: INLP stops with its probe this close to the constant predictor, in accuracy or as a share of loss.
        max_rounds: INLP gives up after this many rounds.
        rounds: Run exactly this many INLP rounds, whatever the probe's accuracy.
        stop: What must meet the constant predictor's on dev: the probe's accuracy (`majority`, the paper's rule), or
            also its `loss`. By default `loss` for svm and ridge, and `majority` for the rest.
    """

    method: str = "inlp"
    probe: str = "svm"
    probe_options: dict[str, Any] = field(default_factory=dict)
    keep_mean: bool = False
    tolerance: float = 0.01
    max_rounds: int = 200
    rounds: int | None = None
    stop: Literal["loss", "majority"] | None = None

    def __post_init__(self) -> None:
        require(0 <= self.tolerance < 1, "--eraser.tolerance is a fraction: give 0.01 for one point.")
        require(self.stop in (None, "loss", "majority"), f"--eraser.stop is {self.stop!r}. Give loss or majority.")
        require(self.max_rounds > 0, "--eraser.max_rounds must be 1 or more.")
        require(self.rounds is None or self.rounds > 0, "--eraser.rounds must be 1 or more.")


class Fit(BaseModel):
    """What one fit did: its rounds (INLP only), and why it stopped.

    `majority` is the best constant predictor's score on dev.
    """

    erasure: Erasure
    majority: float
    rounds: list[Round] = []


class Fitter:
    """A way to fit an eraser. Subclass it, and define `fit`.

    Attributes:
        minimal: Whether its erasers remove no more directions than the property has. If not, a study checks the
            result against LEACE's.
        takes_numbers: Whether it can erase a numeric property.
    """

    minimal = False
    takes_numbers = True
    # The rest is for the package's own fitters.
    name = ""
    stops_by = "own rule"  # recorded as `Erasure.stopped`
    stop = "majority"  # the stopping rule, as in `Method.stop`
    reads_dev = True
    needs_balance = True  # whether a dominant class can make it stop too early
    least_change = False  # whether it is LEACE, on which a verdict by erasure rests
    holds = False  # whether it can hold covariates fixed
    source_digest: str | None = None

    def fit(self, train: Rows, dev: Rows, seed: int) -> Eraser | tuple[Eraser, Fit]:
        """Fit on `train.vectors` [n, width] and `train.labels` [n]. `dev` may only decide when to stop."""
        raise NotImplementedError("a Fitter must define fit(self, train, dev, seed)")

    def watched_by(self, watcher: Watcher) -> "Fitter":
        """The same fitter, which calls `watcher` after each round if it has rounds."""
        return self

    def check(self, numeric: bool) -> None:
        require(
            self.takes_numbers or not numeric,
            f"The method {self.name} erases classes, and this property is a number. Use --eraser.method leace.",
        )


def describe_fit(name: str, eraser: Eraser, train: Rows, majority: float, **details: Any) -> Fit:
    removed = eraser.variance_removed(train.moments.covariance)
    erasure = Erasure(method=name, keep_mean=bool(eraser.centre.any()), variance_removed=removed, **details)
    return Fit(erasure=erasure, majority=majority)


def fit_with(fitter: Fitter, train: Rows, dev: Rows, seed: int) -> tuple[Eraser, Fit]:
    """Fit an eraser, and return it with the record of its fit."""
    require(
        train.moments.design_variance.max() > 1e-12,
        "The training sample holds one label only. Raise --data.max_train_tokens, or choose another property or group.",
    )
    fitted = fitter.fit(train, dev, seed)
    if not isinstance(fitted, Eraser):
        return fitted
    return fitted, describe_fit(
        fitter.name, fitted, train, problem_of(dev.concept).baseline(dev), stopped=fitter.stops_by
    )
