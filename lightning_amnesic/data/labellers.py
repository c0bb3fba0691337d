"""A user's own labelling function, named by its import path."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from lightning_amnesic.data.record import Column, Record
from lightning_amnesic.data.values import as_column
from lightning_amnesic.errors import AmnesicError, one_line, require
from lightning_amnesic.runtime.importing import imported


def import_labeller(path: str) -> Callable[[Record], Column]:
    """Wrap the function at `path`, so that its labels are checked and its errors name the sentence."""
    function = _load(path)

    def label(record: Record) -> Column:
        try:
            # A copy, so that the function cannot change the words that are encoded.
            labels = function(replace(record, words=list(record.words)))
            column = as_column(list(labels) if isinstance(labels, Iterator) else labels)
        except AmnesicError:
            raise
        except Exception as error:
            raise AmnesicError(
                f"{record.place}: {path} raised {type(error).__name__} ({one_line(error)}). "
                "It must take one Record and return a label for each of its words, or one for the text."
            ) from error
        return replace(record, columns={path.lower(): column}).column(path)

    return label


def _load(path: str) -> Callable[[Record], object]:
    try:
        function = imported(path)
    except Exception as error:
        raise AmnesicError(
            f"The property {path!r} is not a column, and importing it failed ({one_line(error)}). "
            "Name a labelling function as module.function, with the module installed or in the current folder."
        ) from error
    require(callable(function), f"The property {path!r} is not a function. Name one as module.function.")
    return function
