"""The erasure methods by name. Nothing outside this file asks which one is in use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from lightning_amnesic.edits.closed_form import leace, mean_projection
from lightning_amnesic.edits.custom import CustomFitter
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.fitting import Fit, Fitter, Method, Watcher, describe_fit
from lightning_amnesic.edits.inlp import ProbeTrainer, goal, has_reached_goal, inlp
from lightning_amnesic.edits.probes.linear import RidgeTrainer, SvmTrainer
from lightning_amnesic.edits.probes.problems import problem_of
from lightning_amnesic.edits.probes.sklearn import SklearnTrainer, classifier
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.errors import require, unknown

_TORCH_PROBES = {"svm": SvmTrainer, "ridge": RidgeTrainer}


@dataclass
class Inlp(Fitter):
    method: Method
    watcher: Watcher = lambda *_: None
    name, takes_numbers = "inlp", False

    @property
    def stop(self) -> str:  # type: ignore[override]
        """The stopping rule. With a fixed number of rounds, it only decides whether erasure counts as complete."""
        method = self.method
        return method.stop or ("loss" if method.probe in _TORCH_PROBES and method.rounds is None else "majority")

    def watched_by(self, watcher: Watcher) -> Fitter:
        return replace(self, watcher=watcher)

    def fit(self, train: Rows, dev: Rows, seed: int) -> tuple[Eraser, Fit]:
        method, majority = self.method, problem_of(dev.concept).baseline(dev)
        trainer: ProbeTrainer
        if method.probe in _TORCH_PROBES:
            trainer = _TORCH_PROBES[method.probe](train)
        else:
            trainer = SklearnTrainer(train, method.probe, method.probe_options, seed)
        is_done = partial(has_reached_goal, majority=majority, tolerance=method.tolerance)
        basis, rounds, stopped = inlp(
            trainer,
            dev,
            is_done,
            method.rounds or method.max_rounds,
            train_moments=train.moments if self.stop == "loss" else None,
            fixed=method.rounds is not None,
            progress=lambda so_far: self.watcher(so_far, goal(so_far, majority, method.tolerance)),
        )
        eraser = Eraser.orthogonal(basis, train.moments.mean if method.keep_mean else None)
        outcome = {"rounds": len(rounds), "stopped": stopped, "complete": is_done(rounds)}
        fit = describe_fit(self.name, eraser, train, majority, probe=method.probe, **outcome)
        return eraser, fit.model_copy(update={"rounds": rounds})


@dataclass
class _ClosedForm(Fitter):
    method: Method
    minimal, reads_dev, stops_by, needs_balance = True, False, "closed form", False


class Leace(_ClosedForm):
    name, holds, least_change = "leace", True, True

    def fit(self, train: Rows, dev: Rows, seed: int) -> Eraser:
        return leace(train.moments)


class MeanProjection(_ClosedForm):
    name = "mean"

    def fit(self, train: Rows, dev: Rows, seed: int) -> Eraser:
        return mean_projection(train.moments, self.method.keep_mean)


@dataclass
class Loaded(Fitter):
    """Returns an eraser that the user already has, and fits nothing."""

    eraser: Eraser
    name = stops_by = "loaded"

    def fit(self, train: Rows, dev: Rows, seed: int) -> Eraser:
        return self.eraser


FITTERS: dict[str, Callable[[Method], Fitter]] = {
    fitter_class.name: fitter_class for fitter_class in (Inlp, Leace, MeanProjection)
}


def default_method(numeric: bool) -> str:
    return Leace.name if numeric else Inlp.name


def fitter_of(method: Method) -> Fitter:
    """The fitter that the settings name. From Python, `method.method` may also be a function or a `Fitter`."""
    if method.probe in _TORCH_PROBES:
        require(not method.probe_options, f"The {method.probe} probe takes no --eraser.probe_options. Leave them out.")
    else:
        classifier(method.probe, method.probe_options)  # only to refuse a bad name or option early
    if not isinstance(method.method, str) or "." in method.method or ":" in method.method:
        return CustomFitter(method)
    if method.method not in FITTERS:
        raise unknown("erasure method", method.method, [*FITTERS, "module.name"])
    return FITTERS[method.method](method)
