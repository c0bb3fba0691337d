"""Which of a sentence's pieces are fitted on, edited and scored, given `--data.edit_at` and `--data.score_at`."""

from dataclasses import replace

import numpy as np

from lightning_amnesic.data.no_label import blank, labelled
from lightning_amnesic.data.positions import ALL, LABELLED, SCORED, words_at
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.tokenising.alignment import Pieces, Positions, in_windows
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.tasks.request import Request


def fitted_positions(request: Request, pieces: Pieces, targets: np.ndarray) -> Positions:
    """The labelled pieces are fitted on and scored. All are read, so that other properties can share the cache."""
    fit, everywhere = labelled(pieces.labels), np.ones(len(pieces), bool)
    edit = everywhere if request.edit_at == ALL else pieces.in_labelled
    return Positions(fit, edit, score=fit & (targets != NOT_SCORED), read=everywhere)


def scored_pieces(request: Request, pieces: Pieces) -> np.ndarray:
    """True at the pieces [n] that `score_at` names."""
    if request.score_at == LABELLED:
        return labelled(pieces.labels)
    return pieces.of_words(words_at(pieces.sentence, request.score_at))


def windows_scoring(
    backbone: Backbone, request: Request, pieces: Pieces, targets: np.ndarray, chosen: np.ndarray
) -> list[Window]:
    """Windows that read and score only the `chosen` pieces [n], under edits at `edit_at`."""
    edit_at, score = request.edit_at, chosen & (targets != NOT_SCORED)
    if edit_at in (LABELLED, SCORED):
        edit = score if edit_at == SCORED else pieces.in_labelled
    else:
        edit = pieces.of_words(words_at(pieces.sentence, edit_at)) & (~pieces.bare | (edit_at == ALL))
    positions = Positions(np.zeros_like(edit), edit, score, read=score)
    if not request.is_narrow():
        return in_windows(backbone, pieces, targets, positions)
    # A swap or a selectivity head is given a word's own label, or else its sentence's. Where a choice is not edited,
    # it has the sentence's, so that results are broken down by the item's label and not by the scored word's.
    of_sentence = _sole_label(pieces, edit)
    has_own = labelled(pieces.word_labels) & (edit | (not request.foil))
    relabelled = replace(pieces, labels=np.where(has_own, pieces.word_labels, of_sentence))
    windows = in_windows(backbone, relabelled, targets, positions)
    return [replace(window, labels=np.where(window.words < 0, of_sentence, window.labels)) for window in windows]


def _sole_label(pieces: Pieces, edit: np.ndarray) -> np.ndarray:
    """The one label [1] of the edited words or, if they have none, of the sentence."""
    known = labelled(pieces.word_labels)
    return only_label(pieces.word_labels[known & edit if (known & edit).any() else known])


def only_label(labels: np.ndarray) -> np.ndarray:
    """The one label [1] that occurs among `labels`. It is blank if there are several, or none."""
    distinct = np.unique(labels[labelled(labels)])
    return distinct if len(distinct) == 1 else blank(1, labels)
