"""Erasing and auditing plain arrays, with no model and no Trainer."""

import warnings
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.edits.audit import LEAST_AUDITED, AuditRows, LinearProbes, audit_with
from lightning_amnesic.edits.concepts import Classes, Concept, Number
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.fitters import fitter_of
from lightning_amnesic.edits.fitting import Method, fit_with
from lightning_amnesic.edits.regression import LEAST_FREE, Covariates, Regression, held_eraser
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.errors import AmnesicError, one_line, require, unknown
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
            a list or as a mapping. Fractions are numbers, and the rest classes.
        numeric: Whether the labels are numbers. By default fractions are, and integers and strings are classes.
        seed: For the rows set aside, and for a method that draws random numbers.
        **settings: The other `--eraser` flags, such as `probe="ridge"` or `keep_mean=True`.
    """
    known = [field.name for field in fields(Method)]
    if strays := [name for name in settings if name not in known]:
        raise unknown("setting", strays[0], known)
    fitter = fitter_of(Method(method, **settings))
    x, y, concept, kept = _labelled_rows(vectors, labels, numeric)
    fitter.check(isinstance(concept, Number))
    train = dev = Rows.of(x, y, concept)
    if (held := _held(hold, kept)).columns:
        require(fitter.holds, 'Only LEACE can hold other variables. Use method="leace".')
        directions = Regression.of(train, held, torch.zeros(len(x), dtype=torch.long)).directions
        require(
            directions.free >= LEAST_FREE,
            "The labels cannot be separated from what is held, which all but decides them. Add rows where they differ.",
        )
        return held_eraser(train.moments, directions)
    if fitter.reads_dev:
        aside = _set_aside(torch.arange(len(x)), _DEV_SHARE, seed)
        train, dev = (Rows.of(x[rows], y[rows], concept) for rows in (~aside, aside))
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
        hold: As for `fit_eraser`. The probes are told these values, and must beat one that knows nothing else.
        numeric: As for `fit_eraser`.
        groups: Each row's sentence or document [n], so that no probe is tested on one that it trained on. By
            default, equal rows stay together.
        seed: For the split.
    """
    require(isinstance(eraser, Eraser), f"The eraser is a {type(eraser).__name__}. Give an Eraser, then the vectors.")
    x, y, concept, kept = _labelled_rows(vectors, labels, numeric)
    require(eraser.width == x.shape[1], f"The eraser is {eraser.width} wide, not {x.shape[1]}. Give its own vectors.")
    require(len(x) >= LEAST_AUDITED, f"An audit needs {LEAST_AUDITED} labelled rows, not {len(x)}. Give more.")
    if groups is None:
        _, first, copy_of = np.unique(x.cpu().numpy(), return_index=True, return_inverse=True, axis=0)
        names = first[copy_of.ravel()]
    else:
        names = _one_each(groups, "groups", len(kept)).astype(str)[kept]
    numbers = torch.from_numpy(np.unique(names, return_inverse=True)[1])
    aside = _set_aside(numbers, _HELDOUT_SHARE, seed)
    x = torch.cat([x, _held(hold, kept).design(torch.arange(len(x))).to(x)], 1)
    probes = LinearProbes(eraser, Rows.of(x[~aside], y[~aside], concept))
    return audit_with(probes, AuditRows(Rows.of(x[aside], y[aside], concept).gathered(), numbers[aside]))


def _held(hold: Any, kept: np.ndarray) -> Covariates:
    if hold is None:
        return Covariates()
    if hasattr(hold, "keys"):
        columns = [hold[name] for name in hold]
    else:
        table = np.array(hold.tolist() if hasattr(hold, "tolist") else hold, dtype=object)
        columns = [table] if table.ndim < 2 and table.size else list(table.T if len(table) == len(kept) else table)
    concepts, labels = [], []
    for column in columns:
        values = _one_each(column, "held values", len(kept))[kept]
        require(_present(values).all(), "A labelled row has no held value. Give it one, or leave out the row.")
        concept, encoded = _encoded(values, any(isinstance(x, float) and not x.is_integer() for x in values))
        concepts.append(concept)
        labels.append(torch.from_numpy(encoded))
    return Covariates(concepts, labels)


def _present(values: np.ndarray) -> np.ndarray:
    return np.array([isinstance(value, str) or str(value) not in ("None", "nan", "<NA>") for value in values], bool)


def _set_aside(groups: Tensor, share: float, seed: int) -> Tensor:
    """Which rows [n] belong to a random `share` of the groups, which are numbered from 0."""
    count = int(groups.max()) + 1
    require(count * share >= 1, f"{count} rows or groups are too few to set some aside. Give more.")
    return torch.from_numpy(np.random.RandomState(seed).permutation(count) < round(count * share))[groups]


def _one_each(values: Any, what: str, rows: int) -> np.ndarray:
    found = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
    require(found.shape == (rows,), f"The {what} have the shape {list(found.shape)}. Give one for each row: [{rows}].")
    return found


def _labelled_rows(vectors: Any, labels: Any, numeric: bool | None) -> tuple[Tensor, Tensor, Concept, np.ndarray]:
    """The vectors that have a label, those labels encoded, their concept, and which rows [n] they were."""
    try:
        x = vectors.detach().float() if isinstance(vectors, Tensor) else torch.from_numpy(np.array(vectors, np.float32))
    except (TypeError, ValueError) as error:
        raise AmnesicError(f"The vectors are not numbers ({one_line(error)}). Give an array [n, width].") from error
    require(x.ndim == 2, f"The vectors have the shape {list(x.shape)}. Give [n, width], a row for each token.")
    require(x.isfinite().all(), "The vectors hold NaN or infinity. Leave out those rows.")
    values = _one_each(labels, "labels", len(x))
    kept = _present(values)
    distinct = set(values[kept])
    require(len(distinct) > 1, "The labels have fewer than two different values. Erasure needs two.")
    concept, encoded = _encoded(values[kept], _are_numbers(distinct) if numeric is None else numeric)
    return x[torch.from_numpy(kept)], torch.from_numpy(encoded).to(x.device), concept, kept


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
            names, places = np.unique(values, return_inverse=True)
            require(len(names) <= len(values) / 2, "Most labels occur once. If they are numbers, give numeric=True.")
            return Classes(tuple(map(str, names))), places
        numbers = values.astype(np.float64)
    except AmnesicError:
        raise
    except (TypeError, ValueError) as error:
        raise AmnesicError(
            f"The labels cannot be read ({one_line(error)}). Give numbers, or classes of one type."
        ) from error
    require(np.isfinite(numbers).all(), "The labels hold NaN or infinity. Leave out those rows.")
    return Number.of(numbers.tolist()), numbers
