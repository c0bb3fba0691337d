"""`--strengths`: the judge's score as every reply is steered one way, beside a random direction of the same length."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from lightning_amnesic.edits.controls import rotated
from lightning_amnesic.edits.directions import Push, SwapDirections
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.stats.bootstrap import bootstrap, interval
from lightning_amnesic.stats.measures import FLUENCY, REPETITION, SCORE
from lightning_amnesic.stored.results import Dose
from lightning_amnesic.studies.conditions.condition import Condition, Draws
from lightning_amnesic.studies.cross_fitting import drawn
from lightning_amnesic.studies.evaluation import Scored
from lightning_amnesic.studies.findings import Conclusion
from lightning_amnesic.studies.judging import Judging
from lightning_amnesic.studies.questions import Question, control_seeds
from lightning_amnesic.studies.settings import RunSettings


def swap_directions(question: Question) -> SwapDirections:
    """Every rank must call this."""
    data, adjustment = question.data, question.adjustment
    offsets = data.ranks.share(adjustment.regression.directions.own).cpu().double()
    origin = replace(data.origin(question.site, question.sample.concept), held=adjustment.names)
    return SwapDirections(offsets, torch.ones(1).double() if question.priors is None else question.priors, origin)


def _pushed(toward: str, strength: float, at_random: bool, question: Question, seeds: Sequence[int]) -> Draws:
    move = strength * swap_directions(question).toward(toward)
    moves = [rotated(move[None], seed, question.adjustment.spared)[0] for seed in seeds] if at_random else [move]
    return Draws(question.applying(*map(Push, moves)))


def _highest_scoring(question: Question, scores: np.ndarray) -> str:
    """The value whose prompts get the highest `scores` [units] unedited, so that steering should raise them."""
    labels, values = question.data.units.tokens.labels, swap_directions(question).values
    if not (names := question.sample.concept.names):
        known = ~np.isnan(labels)
        return values[int((scores[known] * (labels[known] - labels[known].mean())).sum() < 0)]
    means = {x: scores[own].mean() for x in values if (own := labels == names.index(x)).any()}
    return max(values, key=lambda value: means.get(value, -np.inf))


def dose_response(
    conclusion: Conclusion, judging: Judging, settings: RunSettings
) -> tuple[list[Dose], Mapping[str, Scored]]:
    """A `Dose` for each strength and for 0, and the scored conditions that they come from."""
    question, vanilla, contrast = conclusion.question, conclusion.scored["vanilla"], conclusion.finding.contrast
    assert question.data.answers is not None
    outputs = list(question.data.answers.names)
    output = outputs.index(contrast.output) if contrast else len(outputs) - 1
    toward = settings.toward or _highest_scoring(question, vanilla.tallies[0].log_odds[:, output])
    names = {x: (f"steering {x:g}", f"steering_rand {x:g}") for x in sorted({*(settings.strengths or ())} - {0})}
    conditions = [
        Condition(name, partial(_pushed, toward, strength, bool(at_random)))
        for strength, both in names.items()
        for at_random, name in enumerate(both)
    ]
    draws = {each: own for each in conditions if (own := drawn(each, question, control_seeds(settings.control_seeds)))}
    scored = replace(judging, steers=True)({question.key: draws})[question.key]

    order = np.argsort(question.data.units.tokens.sentences)
    sums = {
        name: np.array(
            [
                [x.log_odds[order, output], x.by_sentence[FLUENCY.name], x.by_sentence[REPETITION.name]]
                for x in each.tallies
            ]
        ).transpose(0, 2, 1)
        for name, each in {"vanilla": vanilla, **scored}.items()
    }
    scores = replace(conclusion.scores, measures=[SCORE, FLUENCY, REPETITION], sums=sums, refits={})
    (figures,) = bootstrap(
        [[scores]], [dict(names.values()) | {"vanilla": "vanilla"}], settings.resamples, global_seed()
    )

    def dose(strength: float, name: str, random: str) -> Dose:
        wanted = {"beyond_random": figures["effects", name, SCORE.name]}
        for measure in scores.columns:
            wanted |= {measure: figures["conditions", name, measure]}
            wanted |= {f"random_{measure}": figures["conditions", random, measure]}
        fields: dict[str, Any] = {key: float(figure[0]) for key, figure in wanted.items()}
        fields |= {f"{key}_interval": interval(figure) for key, figure in wanted.items()}
        return Dose(strength=strength, toward=toward, output=outputs[output], **fields)

    return [dose(strength, *both) for strength, both in sorted((names | {0: ("vanilla", "vanilla")}).items())], scored
