"""A study's replies as text: all of them for `generations.jsonl`, and for the report those that changed most."""

import json
from collections.abc import Iterator, Mapping

import numpy as np

from lightning_amnesic.data.counterfactuals.versions import value_of
from lightning_amnesic.data.prompts import prompt_text
from lightning_amnesic.lightning.interventions import NO_INTERVENTION
from lightning_amnesic.stats.measures import LOG_LIKELIHOOD
from lightning_amnesic.stats.scores import Written
from lightning_amnesic.stored.folder import GENERATIONS_FORMAT_VERSION
from lightning_amnesic.stored.results import Generation
from lightning_amnesic.studies.evaluation import Scored
from lightning_amnesic.studies.findings import Conclusion
from lightning_amnesic.studies.judging import Judging
from lightning_amnesic.studies.questions import Question

_MOST_SHOWN = 8

Replies = Mapping[tuple[str, int], Mapping[int, Written]]
"""By a condition's name and its draw, and then by the prompt's number."""


def replies_of(scored: Mapping[str, Scored]) -> Replies:
    draws = (((name, draw), tally) for name, each in scored.items() for draw, tally in enumerate(each.by_slot))
    return {key: tally.replies for key, tally in draws if tally.replies}


def lines(question: Question, replies: Replies) -> Iterator[str]:
    data, outputs = question.data, question.data.task.judge.outputs if question.data.task.judge else ()
    asked = {"property": question.name, "layer": question.site.name, "edit_at": data.request.edit_at}
    for (condition, draw), by_number in replies.items():
        for number, written in sorted(by_number.items()):
            sentence = data.corpus.dev[number]
            row: dict[str, object]
            row = {"format_version": GENERATIONS_FORMAT_VERSION, **asked, "condition": condition, "draw": draw}
            row |= {"item": number, "label": value_of(sentence), "prompt": prompt_text(sentence)}
            if condition == "counterfactual":
                row["changed_prompt"] = prompt_text(data.versions.of_text[number][draw].sentence)
            row |= {"reply": data.backbone.text_of(written.tokens), "fluency": written.fluency}
            row["scores"] = dict(zip(outputs, written.scores, strict=True))
            yield json.dumps(row, ensure_ascii=False) + "\n"


def most_disturbed(conclusion: Conclusion, judging: Judging, count: int) -> Replies:
    """With no judge, only the prompts whose own reply loses most likelihood are replied to under the deciding edit."""
    scored, edit = conclusion.scored, _shown_edit(conclusion)
    before, after = (scored[name].tallies[0].by_sentence[LOG_LIKELIHOOD.name] for name in ("vanilla", edit))
    numbers = np.sort(judging.data.units.tokens.sentences)[np.argsort(after - before, kind="stable")]
    wanted = {"vanilla": NO_INTERVENTION, edit: scored[edit].draws.interventions[0]}
    written = judging.replies(wanted, numbers[: min(count, _MOST_SHOWN)].tolist())
    return {(name, 0): {i: own[i] for i in numbers.tolist() if i in own} for name, own in written.items()}


def _shown_edit(conclusion: Conclusion) -> str:
    deciding = conclusion.finding.deciding
    return deciding.condition if deciding and deciding.condition in conclusion.scored else "amnesic"


def changed_most(conclusion: Conclusion, replies: Replies, count: int) -> list[Generation]:
    """Under the deciding edit, by the judge's score. Without one, they stay in their order."""
    data, edit, contrast = conclusion.question.data, _shown_edit(conclusion), conclusion.finding.contrast
    output = list(data.answers.names).index(contrast.output) if contrast and data.answers else -1

    def side_by_side(number: int, after: Written) -> Generation:
        before = replies["vanilla", 0][number]
        return Generation(
            prompt=prompt_text(data.corpus.dev[number]),
            before=data.backbone.text_of(before.tokens),
            after=data.backbone.text_of(after.tokens),
            condition=edit,
            score_before=before.scores[output] if before.scores else None,
            score_after=after.scores[output] if after.scores else None,
        )

    pairs = (side_by_side(*each) for each in replies.get((edit, 0), {}).items())
    return sorted(pairs, key=lambda x: -abs((x.score_after or 0) - (x.score_before or 0)))[: min(count, _MOST_SHOWN)]
