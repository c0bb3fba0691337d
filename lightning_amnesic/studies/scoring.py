"""A study's `test` runs. Every draw's scores are kept in the folder by name, and none is scored twice."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from lightning_amnesic.lightning.comparison import NO_INTERVENTION, Intervention
from lightning_amnesic.lightning.evaluation import ConditionsModule, CurvesModule
from lightning_amnesic.lightning.metrics import Scores
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.stored.folder import Folder, packed
from lightning_amnesic.stored.results import Curve, Site
from lightning_amnesic.studies.questions import Arm

ArmScores = dict[str, list[Scores]]
"""One question's scores: for each arm, those of its draws."""

_FILE = "steps/scores.safetensors"
_INNER_CURVE_SHARE = 10


def _names(key: str, arm: Arm) -> list[str]:
    """Every question shares the unerased model's scores."""
    return ["vanilla" if draw == NO_INTERVENTION else f"{key}/{arm.name}/{i}" for i, draw in enumerate(arm.draws)]


@dataclass(frozen=True)
class Scorer:
    """With `cached`, the head's vectors are in the cache. The arms in `predicted` keep each token's prediction.

    `prefix` sets one position's scores apart from another's.
    """

    data: StudyData
    folder: Folder
    trainers: Trainers
    cached: bool
    predicted: Collection[str] = ()
    prefix: str = ""

    def __call__(self, arms: Mapping[str, Sequence[Arm]]) -> dict[str, ArmScores]:
        """The scores of each question's arms, by its key. Those that are missing share one unerased pass."""
        named = [(key, arm, _names(self.prefix + key, arm)) for key in arms for arm in arms[key]]
        draws = {name: draw for _, arm, names in named for name, draw in zip(names, arm.draws, strict=True)}
        predicted = {names[0] for _, arm, names in named if arm.name in self.predicted}
        scores = self._stored()
        missing = {name: draw for name, draw in draws.items() if name != "vanilla" and name not in scores}
        for live in (False, True):
            todo = {name: draw for name, draw in missing.items() if live == (bool(draw.inner) or not self.cached)}
            if todo or (live and "vanilla" not in scores):
                scores = {**self._test(todo, predicted, live), **scores}
                self._store(scores)
        return {
            key: {arm.name: [scores[name] for name in _names(self.prefix + key, arm)] for arm in arms[key]}
            for key in arms
        }

    def _test(self, draws: Mapping[str, Intervention], predicted: Collection[str], live: bool) -> dict[str, Scores]:
        data = self.data
        module = ConditionsModule(data.task, data.scored.concept, draws, predicted)
        with self.folder.timed("evaluation"):
            self.trainers.test("Evaluating", module, data.batches(data.scored.dev, live))
        return module.scores

    def _store(self, scores: Mapping[str, Scores]) -> None:
        arrays: dict[str, np.ndarray] = {}
        for name, (by_sentence, by_group, log_odds, predictions) in scores.items():
            arrays |= {f"{name} by_sentence/{measure}": sums for measure, sums in by_sentence.items()}
            arrays |= {f"{name} by_group": by_group, f"{name} log_odds": log_odds} | (
                {} if predictions is None else {f"{name} predictions": predictions}
            )
        self.folder.write(_FILE, packed(arrays))

    def _stored(self) -> dict[str, Scores]:
        """A draw that lacks one of the task's measures is as good as missing."""
        try:
            arrays = safetensors.numpy.load(self.folder.read(_FILE))
        except safetensors.SafetensorError:
            return {}
        scores = {}
        for name in (key.removesuffix(" by_group") for key in arrays if key.endswith(" by_group")):
            keys = {measure.name: f"{name} by_sentence/{measure.name}" for measure in self.data.task.measures}
            if all(key in arrays for key in keys.values()):
                by_sentence = {measure: arrays[key] for measure, key in keys.items()}
                by_group, log_odds = arrays[f"{name} by_group"], arrays[f"{name} log_odds"]
                scores[name] = Scores(by_sentence, by_group, log_odds, arrays.get(f"{name} predictions"))
        return scores

    def curves(self, site: Site, arms: Sequence[Arm], tokens: int) -> dict[str, Curve]:
        """Accuracy after each round, on about `tokens` tokens, for the arms that have rounds."""
        prefixes = {
            arm.name: (arm.draws[0].erasers[site], arm.curve) for arm in arms if arm.curve and arm.curve.directions
        }
        data = self.data
        split = data.scored.dev.first(tokens if self.cached else max(1, tokens // _INNER_CURVE_SHARE))

        def work() -> dict[str, np.ndarray]:
            module = CurvesModule(data.task, site, [(eraser, curve.directions) for eraser, curve in prefixes.values()])
            with self.folder.timed("curves"):
                self.trainers.test("Curves", module, data.batches(split, not self.cached))
            vanilla, *rest = module.accuracies
            points = iter(rest)
            return {
                name: np.array([vanilla, *(next(points) for _ in curve.directions)])
                for name, (_, curve) in prefixes.items()
            }

        found = self.folder.arrays("curves-by-name", work)
        return {
            name: Curve(
                directions=[0, *curve.directions],
                accuracy=found[name].tolist(),
                probe=curve.probe,
                tokens=len(data.task.units(split)),
            )
            for name, (_, curve) in prefixes.items()
        }
