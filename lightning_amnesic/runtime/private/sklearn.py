"""Checking an estimator's arguments before `fit`."""

from typing import Any


def check_arguments(estimator: Any) -> None:
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()
