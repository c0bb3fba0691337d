"""A text's windows beside those of its counterfactuals: which output, and which edited position, stands for which."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from typing import NamedTuple

import numpy as np

from lightning_amnesic.data.positions import ALL, LABELLED, SCORED
from lightning_amnesic.data.sentence import Sentence, Version
from lightning_amnesic.models.engines.passes import passes_of
from lightning_amnesic.models.patching import patched
from lightning_amnesic.models.tokenising.alignment import Aligner
from lightning_amnesic.models.tokenising.windows import CONTROL, NO_COUNTERPART, Counterpart, Window
from lightning_amnesic.tasks.task import Task

OTHER_OUTPUTS = "the changed text is scored at other words, or against other answers"
SAME_TOKENS = "the model is given the same tokens as for the text, as where a change lies past its limit"
OTHER_POSITIONS = "the edited words have no counterpart in the changed text"
OTHER_LENGTH = "the edited words have more or fewer pieces in the changed text, which this site cannot take"


class _Output(NamedTuple):
    """A window's output number `row`, with what is right there and the piece at its position."""

    window: int
    row: int
    target: tuple[int, ...]
    piece: int
    deciding: bool


def _outputs(windows: Sequence[Window]) -> Iterator[_Output]:
    for number, window in enumerate(windows):
        if window.pooled_at is not None:
            yield _Output(number, 0, (), 0, True)
            continue
        for row, at in enumerate(window.read.tolist()):
            target = tuple(np.atleast_1d(window.targets[at]).tolist())
            yield _Output(number, row, target, int(window.ids[at]), bool(window.deciding[at]))


def _matched(ours: Sequence[_Output], theirs: Sequence[_Output]) -> Iterator[tuple[_Output, _Output]]:
    """Outputs that are asked the same. Where the words differ, they correspond from the last one back."""
    keys, other_keys = ([(each.target, each.piece) for each in side] for side in (ours, theirs))
    for _, low, high, other_low, other_high in SequenceMatcher(None, keys, other_keys, autojunk=False).get_opcodes():
        for one, other in zip(ours[low:high][::-1], theirs[other_low:other_high][::-1], strict=False):
            if one.target != other.target:
                break
            yield one, other


def _to_patch(window: Window, sentence: Sentence, edit_at: str) -> np.ndarray:
    """The edited positions, each word with the space before it.

    Where every word is edited, so are the special tokens, which by then hold much of the text.
    """
    if edit_at == ALL or (edit_at == LABELLED and None not in sentence.word_labels()):
        return np.ones_like(window.edit) if window.at_site is None else window.at_site
    return window.edit | (np.asarray(window.bare) & np.append(window.edit[1:], False) & (edit_at != SCORED))


def _counterparts(
    ours: Sequence[Window],
    theirs: Sequence[Window],
    slot: int,
    version: Version,
    to_patch: Callable[[Window], np.ndarray],
) -> list[Counterpart]:
    """One for each of `ours`, or none unless every output that bears on the answer has its counterpart."""
    own, other = list(_outputs(ours)), list(_outputs(theirs))
    pairs = list(_matched(own, other))
    unmatched = [*({*own} - {one for one, _ in pairs}), *({*other} - {each for _, each in pairs})]
    windows = sorted({(one.window, each.window) for one, each in pairs})
    if any(each.deciding for each in unmatched) or [one for one, _ in windows] != list(range(len(ours))):
        return []
    counterparts = []
    for one, each in windows:
        rows = {first.row: second.row for first, second in pairs if first.window == one}
        outputs = np.array([rows.get(x.row, NO_COUNTERPART) for x in own if x.window == one])
        counterparts.append(
            Counterpart(slot, version, theirs[each], outputs, [to_patch(ours[one]), to_patch(theirs[each])])
        )
    return counterparts


def _unpatchable(task: Task, version: Version, ours: Sequence[Window], theirs: Sequence[Counterpart]) -> str | None:
    """The cause, if there is one. At the output head, a patch needs only the outputs' counterparts."""
    if task.request.at_head:
        return None
    pairs = zip(ours, theirs, strict=True)
    patches = [patched(one, each) for window, each in pairs for one in passes_of([window], task.scoring_mask)]
    if task.request.edit_at in version.unaligned or not all(patches):
        return OTHER_POSITIONS
    # The residual stream goes round a part of a block, so the sequence cannot change its length there.
    return OTHER_LENGTH if task.request.keeps_length and any(each and each.spliced for each in patches) else None


def with_counterparts(
    task: Task,
    number: int,
    sentence: Sentence,
    ours: Sequence[Window],
    align: Aligner,
    left_out: list[tuple[str, str]],
    keeps_copies: bool,
) -> list[Window]:
    """The text's windows with their counterparts, and then the changed texts' windows, which are only read.

    A counterfactual goes into `left_out`, with the cause, if it cannot be aligned or has the text's own tokens. A text
    that has none left has no windows, so that every condition is measured on the same texts.
    """
    positions = partial(_to_patch, sentence=sentence, edit_at=task.request.edit_at)
    found: list[list[Counterpart]] = []
    for version in sentence.versions if ours else ():
        theirs = [replace(each, changed=True) for each in task.scoring_windows(number, version.sentence, align)]
        counterparts = _counterparts(ours, theirs, CONTROL if version.control else len(found), version, positions)
        is_copy = all(np.array_equal(one.ids, each.window.ids) for one, each in zip(ours, counterparts, strict=False))
        cause = _unpatchable(task, version, ours, counterparts) if counterparts else OTHER_OUTPUTS
        cause = cause or (SAME_TOKENS if is_copy and not (keeps_copies or version.control) else None)
        if cause is None:
            found.append(counterparts)
        elif not version.control:
            left_out.append((sentence.place, cause))
    if all(first.slot == CONTROL for first, *_ in found):
        return []
    changed = {id(each.window): each.window for counterparts in found for each in counterparts}
    with_theirs = [
        replace(window, counterparts=own) for window, own in zip(ours, zip(*found, strict=True), strict=True)
    ]
    return [*with_theirs, *changed.values()]
