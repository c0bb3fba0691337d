"""Adjusting for covariates: what a question holds fixed, and the property's directions given that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.holding import values_in
from lightning_amnesic.data.no_label import NO_LABEL, labelled
from lightning_amnesic.data.sentence import Sentence, Variable
from lightning_amnesic.edits.concepts import Classes, Concept, Number
from lightning_amnesic.edits.eraser import Eraser, orthonormal
from lightning_amnesic.edits.regression import FOLDS, Covariates, Directions, Regression, directions_for, held_erasers
from lightning_amnesic.edits.rows import Rows
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.splits import Split, shuffled
from lightning_amnesic.stats.thresholds import LEAST_FREE
from lightning_amnesic.tasks.placebos import uniform
from lightning_amnesic.tasks.sampling import Sample
from lightning_amnesic.tasks.units import pairs_in, sampling_units

# A jackknife over eight folds has a noisy and wide interval, which a small file can least afford. At a classifier's
# head, more refits cost next to nothing.
_MANY_FOLDS, _FEW_OUTPUTS = 40, 32
_EMPTY = Classes(("empty",))


def check_held(data: StudyData, site: Site) -> None:
    for variable in data.corpus.held if data.sample(site).train.pooled else ():
        require(
            variable.scanned or any(isinstance(sentence.others[variable.name], str) for sentence in data.corpus.train),
            f"At the output head, {data.backbone.name} has one vector for a text, but {variable.name} labels words. "
            "Hold a column with one value for each text, or give --model.layer a number.",
        )


def column_values(split: Split, name: str, words: np.ndarray | None = None) -> list[str | None]:
    """Each token's value of a further property: that of its own word, or of `words` [n]."""

    def column(sentence: Sentence) -> Sequence[str | None]:
        cells = sentence.others.get(name)
        return [cells] if cells is None or isinstance(cells, str) else cells

    return split.by_word(column, words).tolist()


def _next_words(split: Split) -> np.ndarray:
    by_part = [
        np.concatenate([np.append(each.words[1:], -1)[each.read] for each in part.shard.windows])[part.rows]
        for part in split.parts
    ]
    words = np.concatenate([split.tokens.words[:0], *by_part])
    return np.where(words < 0, split.tokens.words + 1, words)


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The `held` variables, if any, for the tokens of `whole`. Every rank must ask for the same things.

    A variable's values become numbers by its entry in `concepts`, if it has one.
    """

    data: StudyData
    site: Site
    whole: Sample
    held: Sequence[Variable]
    concepts: Mapping[str, Concept] = field(default_factory=dict)
    _encoded: dict[tuple[Split, int], np.ndarray] = field(default_factory=dict, repr=False)

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.held]

    @cached_property
    def with_gold_free(self) -> "Adjustment":
        return Adjustment(self.data, self.site, self.whole, [x for x in self.held if not x.gold], self.concepts)

    def labelled_words(self, split: Split) -> np.ndarray | None:
        """The word [n] whose label each token has, if that is not its own."""
        return _next_words(split) if self.data.request.label_of == "predicted" else None

    def _concept(self, variable: Variable) -> Concept:
        if variable.name in self.concepts:
            return self.concepts[variable.name]
        values = sorted(values_in(sentence.others[variable.name] for sentence in self.data.corpus.train))
        return Number.of(list(map(float, values))) if variable.numeric else Classes(tuple(values))

    @cached_property
    def _concepts(self) -> Sequence[Concept]:
        return list(map(self._concept, self.held))

    def _labels(self, split: Split, number: int) -> np.ndarray:
        """Those of one of the held variables."""
        if (key := (split, number)) not in self._encoded:
            values = column_values(split, self.held[number].name, self.labelled_words(split))
            self._encoded[key] = self._concepts[number].encode(values)
        return self._encoded[key]

    def known(self, split: Split) -> Split:
        """The tokens that have every held value which they need, in sentences that have every held column."""
        needed = [labelled(self._labels(split, i)) for i, variable in enumerate(self.held) if variable.needed]
        names = [variable.name for variable in self.held if not variable.scanned]
        has_columns = [all(x.others[name] is not None for name in names) for x in split.sentences]
        kept = np.all([np.array(has_columns, bool)[split.tokens.sentences], *needed], 0)
        return split if kept.all() else split.where(kept)

    def covariates(self, split: Split) -> Covariates:
        """A scanned variable has one more column, which says that it is empty."""
        concepts, labels = list[Concept](), []
        for number, (variable, concept) in enumerate(zip(self.held, self._concepts, strict=True)):
            own = self._labels(split, number)
            concepts += [concept, *[_EMPTY] * variable.scanned]
            labels += [own, *[np.where(labelled(own), NO_LABEL, 0)] * variable.scanned]
        return Covariates(concepts, list(map(torch.from_numpy, labels)))

    @property
    def columns(self) -> dict[str, list[int]]:
        """Each held variable's in the regression's design."""
        sizes = [concept.columns + x.scanned for x, concept in zip(self.held, self._concepts, strict=True)]
        ends = accumulate(sizes, initial=self.whole.concept.columns)
        return {name: list(range(*span)) for name, span in zip(self.names, pairwise(ends), strict=True)}

    def _rows(self, split: Split) -> tuple[Rows, Covariates]:
        return self.data.rows(split, self.site, self.whole.concept), self.covariates(split)

    def with_covariates(self, split: Split) -> Rows:
        """The vectors of `known` tokens, with their held values as further coordinates."""
        rows, held = self._rows(split)
        return held.appended_to(rows)

    @cached_property
    def train(self) -> Split:
        return self.known(self.whole.train)

    @cached_property
    def regression(self) -> Regression:
        count = FOLDS
        if self.data.folds:  # a refit must leave out the same units in every fold of a cross-fit
            count = _MANY_FOLDS if self.site.is_head and self.data.backbone.readout.size <= _FEW_OUTPUTS else FOLDS
            folds = (count * uniform(sampling_units(self.train, stable=True).view(np.uint64), 0)).astype(np.int64)
        else:
            groups = np.unique(sampling_units(self.train), return_inverse=True)[1]
            folds = shuffled(groups.max(initial=0) + 1, 0)[groups] % FOLDS
        rows, held = self._rows(self.train)
        # The held eraser needs the whole sample's moments, which can share this pass.
        shares = self.names and self.train is self.whole.train and not any(each.scanned for each in self.held)
        pairs = pairs_in(self.train) if self.data.request.paired else None
        return Regression.of(rows.measuring() if shares else rows, held, torch.from_numpy(folds), pairs, count)

    def directions_for(self, labels: Tensor) -> list[Directions]:
        """Those that the training tokens would give with each row of `labels` [draws, n]."""
        pairs = pairs_in(self.train).numbers if self.data.request.paired else None
        return directions_for(*self._rows(self.train), labels, pairs)

    def offsets_for(self, labels: Tensor) -> Tensor:
        """Of those directions, only the property's own [draws, columns, width]."""
        if self.data.request.paired:  # the labels decide each row's weight in its pair
            return torch.stack([each.own for each in self.directions_for(labels)])
        rows = self.data.rows(self.train, self.site, self.whole.concept)
        return self.regression.relabelled(rows, self.held_design, labels)

    @cached_property
    def held_design(self) -> Callable[[Tensor], Tensor]:
        return self.covariates(self.train).design

    @property
    def separable(self) -> bool:
        return self.regression.directions.free >= LEAST_FREE

    @cached_property
    def spared(self) -> Tensor | None:
        """Orthonormal columns [width, k] along which the held variables move a vector."""
        return self.data.ranks.share(orthonormal(self.regression.directions.held.T)).cpu() if self.names else None

    @cached_property
    def eraser(self) -> Eraser | None:
        """None where nothing is held, or the property cannot be told from what is."""
        if not self.names or not self.separable:
            return None
        fit_data = self.data.fit_data(self.whole, self.site)
        (eraser,) = held_erasers(fit_data.train.moments, [self.regression.directions])
        return replace(eraser, origin=replace(fit_data.origin, held=self.names)).shared(self.data.ranks)
