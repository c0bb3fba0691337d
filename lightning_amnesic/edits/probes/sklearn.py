"""scikit-learn's linear classifiers as INLP's probe. They see all the vectors at once, on the first rank."""

from collections.abc import Mapping
from pydoc import locate
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lightning_amnesic.edits.probes.linear import Probe
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.errors import AmnesicError, require, unknown
from lightning_amnesic.models.engines.kernels import product
from lightning_amnesic.runtime.private.sklearn import check_arguments

_RELEASED_SGD = {"loss": "log_loss", "early_stopping": True, "max_iter": 10000}


def classifier(name: str, options: Mapping[str, Any], seed: int = 0) -> Any:
    """A fresh classifier: `sgd`, as in the paper's released code, or any by its class path."""
    from sklearn.base import BaseEstimator, is_classifier
    from sklearn.linear_model import SGDClassifier

    estimator_class: Any = SGDClassifier if name == "sgd" else locate(name) if "." in name else None
    if not (isinstance(estimator_class, type) and issubclass(estimator_class, BaseEstimator)):
        raise unknown("probe", name, ["svm", "sgd", "ridge", "sklearn.svm.LinearSVC"])
    preset = {**_RELEASED_SGD, "n_jobs": torch.get_num_threads()} if name == "sgd" else {}
    try:
        estimator: Any = estimator_class(**{**preset, **options})
        check_arguments(estimator)  # scikit-learn would wait for `fit`, which comes after the encoding
    except (TypeError, ValueError) as error:
        raise AmnesicError(f"{name} does not take these --eraser.probe_options: {error}.") from error
    require(
        is_classifier(estimator) and hasattr(estimator, "decision_function"),
        f"{name} is not a linear classifier. Use one such as sklearn.svm.LinearSVC.",
    )
    if "random_state" in estimator.get_params() and "random_state" not in options:
        estimator.set_params(random_state=seed)
    return estimator


class SklearnTrainer:
    """Fits on one float32 copy of the vectors, which is projected in place after each round."""

    def __init__(self, rows: Rows, name: str, options: Mapping[str, Any], seed: int) -> None:
        self.ranks, self.class_count, self.name = rows.ranks, rows.concept.columns, name
        self.new_classifier = lambda: classifier(name, options, seed)
        self.vectors, self.labels, _ = rows.gathered(first_only=True)
        # Early stopping holds out a share of every class, which a class of one cannot give.
        if getattr(self.new_classifier(), "early_stopping", False):
            has_classmate = torch.bincount(self.labels, minlength=self.class_count)[self.labels] > 1
            if not has_classmate.all():
                self.vectors, self.labels = self.vectors[has_classmate], self.labels[has_classmate]

    def remove(self, directions: Tensor) -> None:
        basis = directions.to("cpu", torch.float32)
        for block in self.vectors.split(4096):
            block -= product(product(block, basis.T.contiguous()), basis.contiguous())

    def fit(self) -> Probe:
        fitted = safetensors.torch.load(self.ranks.from_first(self._fit))
        weights, bias, classes = (fitted[name].to(self.ranks.device) for name in ("weights", "bias", "classes"))
        return Probe.of(weights, bias, classes, self.class_count)

    def _fit(self) -> bytes:
        try:
            estimator = self.new_classifier().fit(self.vectors.numpy(), self.labels.numpy())
        except ValueError as error:
            cause = " ".join(str(error).split())
            raise AmnesicError(
                f"The probe {self.name} could not be fitted: {cause} Use more data or --eraser.probe svm."
            ) from error
        classes = torch.tensor(estimator.classes_)
        rows = 1 if len(classes) == 2 else len(classes)
        weights = getattr(estimator, "coef_", None)
        one_against_one = rows > 1 and hasattr(estimator, "support_")
        if weights is None or one_against_one:
            raise AmnesicError(
                f"{self.name} has no weight vector for each class. Use one such as sklearn.svm.LinearSVC."
            )
        bias = torch.zeros(rows, dtype=torch.float64) + torch.as_tensor(estimator.intercept_)
        weights = torch.tensor(weights, dtype=torch.float64).reshape(rows, -1).contiguous()
        return safetensors.torch.save({"weights": weights, "bias": bias, "classes": classes})
