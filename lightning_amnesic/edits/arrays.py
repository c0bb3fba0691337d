"""Erasing and auditing plain arrays, with no model and no Trainer."""

import warnings
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.edits.audit import AuditRows, LinearProbes, audit_with
from lightning_amnesic.edits.concepts import Classes, Concept, Number
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.fitters import fitter_of
from lightning_amnesic.edits.fitting import Method, fit_with
from lightning_amnesic.edits.regression import Covariates, Regression, held_erasers
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.errors import AmnesicError, one_line, require, unknown
from lightning_amnesic.stats.thresholds import LEAST_AUDITED, LEAST_FREE
from lightning_amnesic.stored.results import Audit

_DEV_SHARE = 1 / 5
_HELDOUT_SHARE = 1 / 3


@torch.no_grad()
def fit_eraser(
    vectors: Any,
    labels: Any,
    method: Any = "leace",
    hold: Any = None,
    *,
    numeric: bool | None = None,
    seed: int = 0,
    **settings: Any,
) -> Eraser:
    """Fit an eraser that removes `labels` from `vectors`.

    Args:
        vectors: A tensor or an array [n, width].
        labels: A class or a number for each row [n]. Rows with None or NaN are left out.
        method: `leace`, `mean`, `inlp`, or a function or `Fitter` of your own. For INLP and a `Fitter`, a fifth of the
            rows are set aside as `dev`, to decide when to stop.
        hold: What to hold fixed, with `leace`: a class or a number for each row [n], or several as columns [n, k], as
            a list or as a mapping. A column with any non-integer value counts as numeric, and any other as classes.
        numeric: Whether the labels are numbers. By default they are if any is a non-integer float.
        seed: For the rows set aside, and for a method that draws random numbers.
        **settings: The other `--eraser` flags, such as `probe="ridge"` or `keep_mean=True`.
    """
    known_settings = [field.name for field in fields(Method)]
    if unknown_settings := [name for name in settings if name not in known_settings]:
        raise unknown("setting", unknown_settings[0], known_settings)
    fitter = fitter_of(Method(method, **settings))
    x, y, concept, has_label = _labelled_rows(vectors, labels, numeric)
    fitter.check(isinstance(concept, Number))
    train = dev = Rows.of(x, y, concept)
    if (covariates := _covariates(hold, has_label)).columns:
        require(fitter.holds, 'Only LEACE can hold other variables. Use method="leace".')
        directions = Regression.of(train, covariates, torch.zeros(len(x), dtype=torch.long)).directions
        require(
            directions.free >= LEAST_FREE,
            "The labels cannot be separated from what is held, which all but decides them. Add rows where they differ.",
        )
        return held_erasers(train.moments, [directions])[0]
    if fitter.reads_dev:
        in_dev = _set_aside(torch.arange(len(x)), _DEV_SHARE, seed)
        train, dev = (Rows.of(x[rows], y[rows], concept) for rows in (~in_dev, in_dev))
    eraser, fit = fit_with(fitter, train, dev, seed)
    if not fit.erasure.complete:
        warnings.warn(f"INLP stopped ({fit.erasure.stopped}) with its probe above the constant.", stacklevel=3)
    return eraser


@torch.no_grad()
def audit(
    eraser: Eraser,
    vectors: Any,
    labels: Any,
    *,
    hold: Any = None,
    numeric: bool | None = None,
    groups: Any = None,
    seed: int = 0,
) -> Audit:
    """Check that no linear probe reads `labels` after erasure. Probes train on two thirds of the rows.

    Args:
        eraser: The eraser to check.
        vectors: Unerased rows [n, width] that the eraser was not fitted on.
        labels: As for `fit_eraser`.
        hold: As for `fit_eraser`. The probes also get these values, and are compared with one that gets only them.
        numeric: As for `fit_eraser`.
        groups: Each row's sentence or document [n], so that no probe is tested on one that it trained on. By
            default, equal rows stay together.
        seed: For the split.
    """
    require(isinstance(eraser, Eraser), f"The eraser is a {type(eraser).__name__}. Give an Eraser, then the vectors.")
    x, y, concept, has_label = _labelled_rows(vectors, labels, numeric)
    require(eraser.width == x.shape[1], f"The eraser is {eraser.width} wide, not {x.shape[1]}. Give its own vectors.")
    require(len(x) >= LEAST_AUDITED, f"An audit needs {LEAST_AUDITED} labelled rows, not {len(x)}. Give more.")
    if groups is None:
        _, first_copy, copy_of = np.unique(x.cpu().numpy(), return_index=True, return_inverse=True, axis=0)
        group_names = first_copy[copy_of.ravel()]
    else:
        group_names = _per_row(groups, "groups", len(has_label)).astype(str)[has_label]
    group_ids = torch.from_numpy(np.unique(group_names, return_inverse=True)[1])
    in_heldout = _set_aside(group_ids, _HELDOUT_SHARE, seed)
    x = torch.cat([x, _covariates(hold, has_label).design(torch.arange(len(x))).to(x)], 1)
    probes = LinearProbes(eraser, Rows.of(x[~in_heldout], y[~in_heldout], concept))
    return audit_with(
        probes, AuditRows(Rows.of(x[in_heldout], y[in_heldout], concept).gathered(), group_ids[in_heldout])
    )


def _covariates(hold: Any, has_label: np.ndarray) -> Covariates:
    """The `hold` argument, encoded, for the rows that the mask `has_label` [n] keeps."""
    if hold is None:
        return Covariates()
    if hasattr(hold, "keys"):
        columns = [hold[name] for name in hold]
    else:
        table = np.array(hold.tolist() if hasattr(hold, "tolist") else hold, dtype=object)
        is_one_column = table.ndim < 2 and table.size > 0
        if not is_one_column and len(table) == len(has_label):
            table = table.T  # it was [n, k], and not a list of k columns
        columns = [table] if is_one_column else list(table)
    concepts, labels = [], []
    for column in columns:
        values = _per_row(column, "held values", len(has_label))[has_label]
        require(_is_present(values).all(), "A labelled row has no held value. Give it one, or leave out the row.")
        concept, encoded = _encoded(
            values, any(isinstance(value, float) and not value.is_integer() for value in values)
        )
        concepts.append(concept)
        labels.append(torch.from_numpy(encoded))
    return Covariates(concepts, labels)


def _is_present(values: np.ndarray) -> np.ndarray:
    return np.array([isinstance(value, str) or str(value) not in ("None", "nan", "<NA>") for value in values], bool)


def _set_aside(groups: Tensor, share: float, seed: int) -> Tensor:
    """A mask [n] of the rows in a random `share` of the `groups` [n], which are numbered from 0."""
    count = int(groups.max()) + 1
    require(count * share >= 1, f"{count} rows or groups are too few to set some aside. Give more.")
    return torch.from_numpy(np.random.RandomState(seed).permutation(count) < round(count * share))[groups]


def _per_row(values: Any, what: str, rows: int) -> np.ndarray:
    array = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
    require(array.shape == (rows,), f"The {what} have the shape {list(array.shape)}. Give one for each row: [{rows}].")
    return array


def _labelled_rows(vectors: Any, labels: Any, numeric: bool | None) -> tuple[Tensor, Tensor, Concept, np.ndarray]:
    """The vectors that have a label, their encoded labels, the concept, and a mask [n] of those rows in the input."""
    try:
        x = vectors.detach().float() if isinstance(vectors, Tensor) else torch.from_numpy(np.array(vectors, np.float32))
    except (TypeError, ValueError) as error:
        raise AmnesicError(f"The vectors are not numbers ({one_line(error)}). Give an array [n, width].") from error
    require(x.ndim == 2, f"The vectors have the shape {list(x.shape)}. Give [n, width], a row for each token.")
    require(x.isfinite().all(), "The vectors hold NaN or infinity. Leave out those rows.")
    values = _per_row(labels, "labels", len(x))
    has_label = _is_present(values)
    distinct = set(values[has_label])
    require(len(distinct) > 1, "The labels have fewer than two different values. Erasure needs two.")
    concept, encoded = _encoded(values[has_label], _are_numbers(distinct) if numeric is None else numeric)
    return x[torch.from_numpy(has_label)], torch.from_numpy(encoded).to(x.device), concept, has_label


def _are_numbers(distinct: set[Any]) -> bool:
    floats = [float(value) for value in distinct if isinstance(value, float | np.floating)]
    if not all(value.is_integer() for value in floats):
        return True
    # Data frames turn a column of classes into floats as soon as one is missing.
    require(
        not floats or len(distinct) == 2,
        "The labels are whole numbers stored as floats. Say which they are: numeric=True, or False for classes.",
    )
    return False


def _encoded(values: np.ndarray, numeric: bool) -> tuple[Concept, np.ndarray]:
    try:
        if not numeric:
            names, indices = np.unique(values, return_inverse=True)
            require(len(names) <= len(values) / 2, "Most labels occur once. If they are numbers, give numeric=True.")
            return Classes(tuple(map(str, names))), indices
        numbers = values.astype(np.float64)
    except AmnesicError:
        raise
    except (TypeError, ValueError) as error:
        raise AmnesicError(
            f"The labels cannot be read ({one_line(error)}). Give numbers, or classes of one type."
        ) from error
    require(np.isfinite(numbers).all(), "The labels hold NaN or infinity. Leave out those rows.")
    return Number.of(numbers.tolist()), numbers
