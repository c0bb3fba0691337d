"""From a question's scored conditions and its audit to the evidence, and so to a verdict."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lightning_amnesic.data.association import WORTH_HOLDING, strength
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.stats.estimates import estimate, placebo_effect
from lightning_amnesic.stats.placebo import NAME as PLACEBO
from lightning_amnesic.stats.scores import Scores
from lightning_amnesic.stats.verdict import judge
from lightning_amnesic.stored.results import Deciding, Evidence, Finding, Holding, Placebo, Sizes
from lightning_amnesic.studies.adjustment import column_values
from lightning_amnesic.studies.auditing import Audits
from lightning_amnesic.studies.evaluation import Scored
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.scores import scores_of
from lightning_amnesic.tasks.task import Baseline
from lightning_amnesic.tasks.units import labelled_units


class Conclusion(NamedTuple):
    """A question's `finding`, with all that lies behind it."""

    question: Question
    scored: Mapping[str, Scored]
    scores: Scores
    baseline: Baseline
    finding: Finding


def conclude(
    question: Question, scored: Mapping[str, Scored], audits: Audits, deciding: Deciding, resamples: int
) -> Conclusion:
    data, adjustment, scores = question.data, question.adjustment, scores_of(question, scored, deciding.tests or 1)
    # Shuffled labels have a shift of their own, but their accuracy would be the patch's.
    shuffled_too, scored = scored, {name: scored[name] for name in scores.sums}
    effects = {name: each.condition.against for name, each in scored.items() if each.condition.against}
    fields = estimate([scores], effects, resamples, global_seed(), data.task.scored_on == "agreement")
    for name, condition in fields["conditions"].items():
        condition |= _description(question, scored[name])
    by, baseline = fields.pop("by"), data.task.baseline(data.units, scored["vanilla"].tallies[0])
    holding = placebo = None
    if PLACEBO in shuffled_too:
        draws = shuffled_too[PLACEBO].draws
        placebo = Placebo(
            carrier="groups" if draws.signs is not None and data.placebos.carrier != "words" else data.placebos.carrier,
            draws=len(draws.interventions if draws.signs is None else draws.signs),
            **placebo_effect([scores], deciding.measure),
        )
    if adjustment.names:
        holding = Holding(names=adjustment.names, free=question.free, audit=audits.held)
    evidence = Evidence(
        erased=question.name,
        layer=question.site.name,
        classes=question.sample.classes_seen,
        directions=question.eraser.rank,
        probe=audits.probe,
        erasure=question.fit.erasure if question.fit else None,
        **fields,
        audit=audits.audit,
        edit_at=question.edit_at,
        reached=None if data.reached(question.site) == 1 else data.reached(question.site),
        movement=question.movement,
        sizes=_sizes(question, scores, audits),
        holding=holding,
        few_answers=data.answers is not None or None,
        competence=baseline.competence,
        constant_prediction=baseline.constant,
        copying=baseline.copying or None,
        borrowed=data.borrowed or None,
        deciding=deciding.model_copy(update={"unheld": deciding.unheld and not _holds_the_task(data, scored)}),
        placebo=placebo,
    )
    return Conclusion(question, scored, scores, baseline, Finding(**dict(evidence), verdict=judge(evidence), by=by))


def _holds_the_task(data: StudyData, scored: Mapping[str, Scored]) -> bool:
    """Whether a column that was taken for the gold answer, by its values alone, goes with the model's answers."""
    predictions = scored["vanilla"].tallies[0].predictions
    if predictions is None or not (gold := [each.name for each in data.corpus.held if each.gold]):
        return False
    pairs = [each for each in zip(predictions.tolist(), column_values(data.units, gold[0]), strict=True) if each[1]]
    return bool(pairs) and strength([x for x, _ in pairs], [x for _, x in pairs], False) >= WORTH_HOLDING


def _description(question: Question, scored: Scored) -> dict[str, Any]:
    condition, draws = scored.condition, scored.draws
    fields, erasers = (
        {"role": condition.role, "about": condition.about, **draws.details},
        draws.interventions[0].erasers,
    )
    if erasers:
        fields["directions"] = sum(eraser.rank for eraser in erasers.values())
    if list(erasers) == [question.site]:
        fields["variance_removed"] = question.variance_removed(draws.interventions)
    return fields


def _sizes(question: Question, scores: Scores, audits: Audits) -> Sizes:
    data, adjustment, independent = question.data, question.adjustment, len(np.unique(scores.units))
    joined, has_groups = independent < len(scores.units), data.corpus.dev[0].group is not None
    fitted_on, paired = adjustment.train if adjustment.names else question.fitted_on, data.request.counterfactuals
    return Sizes(
        sentences=independent,
        audited=audits.audited,
        fitted=len(np.unique(labelled_units(fitted_on, by_group=False))),
        width=question.eraser.width,
        copies=audits.copies,
        grouped=joined and has_groups,
        repeated=(joined and not has_groups) or None,
        words=(len(set().union(*data.versions.words)) or None) if paired else None,
        unchanged=(paired and data.versions.unchanged) or None,
        capped=data.drawn.capped or None,
        partly_evaluated=(len(data.units) >= (data.most_evaluated or np.inf)) or None,
        lack_held=(bool(adjustment.names) and len(adjustment.train) < len(question.sample.train)) or None,
    )
