"""A study's `test` runs. Every draw's tally is kept in the folder by name, and none is scored twice."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from lightning_amnesic.lightning.attribution import FirstOrderModule
from lightning_amnesic.lightning.curves import CurvesModule
from lightning_amnesic.lightning.evaluation import ConditionsModule
from lightning_amnesic.lightning.interventions import NO_INTERVENTION, Intervention
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.models.sites import Site
from lightning_amnesic.stats.scores import Tally
from lightning_amnesic.stored.folder import Folder, packed
from lightning_amnesic.stored.results import Curve
from lightning_amnesic.studies.conditions.condition import Condition, Draws

# A backward pass keeps every layer's inner states.
_SHARE_WITH_GRADIENTS = 4
_INNER_CURVE_SHARE = 10


class Scored(NamedTuple):
    """A condition with its draws, and a tally for each of their interventions and refits.

    Where those are made of a text's counterfactuals, `by_slot` has the interventions' own tallies.
    """

    condition: Condition
    draws: Draws
    tallies: list[Tally]
    refits: list[Tally]
    by_slot: Sequence[Tally] = ()


@dataclass(frozen=True)
class Evaluator:
    """Scores conditions on the data of one position.

    Attributes:
        cached: The head's vectors are in the cache, so that an edit there needs no pass through the model.
        predicted: The conditions that keep each unit's prediction, as vanilla always does.
        name: That of the step in which the tallies are kept, if they are.
        first_order: Nothing is measured. The tallies are those of `FirstOrderModule`.
    """

    data: StudyData
    folder: Folder
    trainers: Trainers
    cached: bool
    predicted: Collection[str] = ()
    name: str | None = "tallies"
    first_order: bool = False

    def __call__(self, drawn: Mapping[str, Mapping[Condition, Draws]]) -> dict[str, dict[str, Scored]]:
        """For each question's key, its conditions by name. Draws that are not yet scored share one unedited pass."""
        wanted: dict[str, Intervention] = {}

        def named(key: str, name: str, interventions: Sequence[Intervention]) -> list[str]:
            """Every question shares the tallies of the unedited model, on the texts and on their counterfactuals."""
            at = f"{self.data.request.edit_at}/" * self.data.request.mapped
            unedited = {x.version: f"{at}version {x.version}" for x in interventions} | {None: self._vanilla}
            names = [
                unedited[x.version] if replace(x, version=None) == NO_INTERVENTION else f"{at}{key}/{name}/{i}"
                for i, x in enumerate(interventions)
            ]
            wanted.update(zip(names, interventions, strict=True))
            return names

        names = {
            (key, each): (
                named(key, draws.scored_as or each.name, draws.interventions),
                named(key, f"{each.name}_refits", draws.refits),
            )
            for key in drawn
            for each, draws in drawn[key].items()
        }
        tallies = self._tallies(
            wanted, {own[0] for (_, each), (own, _) in names.items() if each.name in self.predicted}
        )
        scored: dict[str, dict[str, Scored]] = {key: {} for key in drawn}
        for (key, each), (own, refits) in names.items():
            draws, by_slot = drawn[key][each], [tallies[x] for x in own]
            mixed = (self._mixed(x, draws, tallies[self._vanilla]) for x in (by_slot, [tallies[x] for x in refits]))
            scored[key][each.name] = Scored(each, draws, next(mixed), next(mixed), by_slot)
        return scored

    @property
    def _vanilla(self) -> str:
        """A map's positions score the same texts, unless some counterfactuals cannot be aligned at one of them."""
        request = self.data.request
        return f"{request.edit_at}/" * (request.mapped and request.counterfactuals) + "vanilla"

    def _mixed(self, tallies: list[Tally], draws: Draws, vanilla: Tally) -> list[Tally]:
        if (weights := draws.weights) is None:
            return tallies
        texts, slots = np.unique(self.data.units.tokens.sentences, return_inverse=True)[1], len(weights)
        weights = np.vstack([weights, (weights.sum(0) == 0)])
        return [Tally.mixed([*tallies[i : i + slots], vanilla], weights, texts) for i in range(0, len(tallies), slots)]

    def _tallies(self, wanted: Mapping[str, Intervention], predicted: Collection[str]) -> dict[str, Tally]:
        tallies = self._stored()
        missing = {name: draw for name, draw in wanted.items() if name != self._vanilla and name not in tallies}

        def run_of(draw: Intervention) -> tuple[bool, bool]:
            """Whether it needs passes through the model, and whether those of the counterfactuals too."""
            return bool(draw.inner) or not self.cached, draw.version is not None and not self.cached

        runs = sorted(set(map(run_of, missing.values()))) or [(True, False)] * (self._vanilla not in tallies)
        for run in runs:
            new = self._scored({name: draw for name, draw in missing.items() if run_of(draw) == run}, run[0], predicted)
            tallies = {self._vanilla: new.pop("vanilla"), **new, **tallies}
            self._store(tallies)
        return tallies

    def _scored(self, todo: Mapping[str, Intervention], live: bool, predicted: Collection[str]) -> dict[str, Tally]:
        data, slots = self.data, sorted({(x.version, bool(x.patch)) for x in todo.values() if x.version is not None})
        module = (FirstOrderModule if self.first_order else ConditionsModule)(data.task, todo, predicted)
        size = -(-data.cache.batch_size // _SHARE_WITH_GRADIENTS) * self.first_order
        batches = data.batches(data.scored.dev, live, slots, size)
        with self.folder.timed("estimates" if self.first_order else "evaluation"):
            if self.first_order:
                self.trainers.test("Estimating", module, batches, inference_mode=False)
            else:
                self.trainers.test("Evaluating", module, batches)
        return module.tallies

    def _store(self, tallies: Mapping[str, Tally]) -> None:
        if self.name is None:
            return
        arrays: dict[str, np.ndarray] = {}
        for name, tally in tallies.items():
            arrays |= {f"{name} by_sentence/{measure}": sums for measure, sums in tally.by_sentence.items()}
            arrays |= {f"{name} {field}": x for field, x in tally._asdict().items() if isinstance(x, np.ndarray)}
        self.folder.write(f"steps/{self.name}.safetensors", packed(arrays))

    def _stored(self) -> dict[str, Tally]:
        """A draw that lacks one of the task's measures is as good as missing."""
        try:
            arrays = safetensors.numpy.load(self.folder.read(f"steps/{self.name}.safetensors"))
        except safetensors.SafetensorError:
            return {}
        measures, tallies = [name for name, x in self.data.task.measures.items() if x.of_means is None], {}
        for name in (key.removesuffix(" correct") for key in arrays if key.endswith(" correct")):
            if all(f"{name} by_sentence/{measure}" in arrays for measure in measures):
                by_sentence = {measure: arrays[f"{name} by_sentence/{measure}"] for measure in measures}
                correct, log_odds = arrays[f"{name} correct"], arrays[f"{name} log_odds"]
                tallies[name] = Tally(by_sentence, correct, log_odds, arrays.get(f"{name} predictions"))
        return tallies


def curves(
    data: StudyData, folder: Folder, trainers: Trainers, site: Site, scored: Mapping[str, Scored], tokens: int
) -> dict[str, Curve]:
    """Accuracy after each round, on about `tokens` tokens, for the conditions that have rounds."""
    rounds = {name: x.draws.curve for name, x in scored.items() if x.draws.curve and x.draws.curve.directions}
    split = data.scored.dev
    if data.folds:  # the erasers are the first fold's
        split = split.where(data.folds.evaluated[split.tokens.sentences] == 0) or split
    split = split.first(tokens if site.is_head else max(1, tokens // _INNER_CURVE_SHARE))

    def work() -> dict[str, np.ndarray]:
        erasers = [(scored[name].draws.interventions[0].erasers[site], x.directions) for name, x in rounds.items()]
        module = CurvesModule(data.task, site, erasers)
        with folder.timed("curves"):
            trainers.test("Curves", module, data.batches(split, live=not site.is_head))
        vanilla, *rest = module.accuracies
        points = iter(rest)
        return {name: np.array([vanilla, *(next(points) for _ in x.directions)]) for name, x in rounds.items()}

    accuracies, units = folder.arrays("curves-by-name", work), len(data.task.units(split))
    return {
        name: Curve(directions=[0, *x.directions], accuracy=accuracies[name].tolist(), probe=x.probe, tokens=units)
        for name, x in rounds.items()
    }
