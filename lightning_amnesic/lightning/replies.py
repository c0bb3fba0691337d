"""The Trainer run that generates replies under interventions, and has them judged."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from lightning_amnesic.data.positions import ALL, SCORED
from lightning_amnesic.data.prompts import prompt_text
from lightning_amnesic.lightning.evaluation import OnBackbone
from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models import replies
from lightning_amnesic.models.engines.decoding import UNEDITED, Reply, ReplyEdits
from lightning_amnesic.models.sites import ENCODER
from lightning_amnesic.models.tokenising.windows import Window
from lightning_amnesic.stats.scores import Written

Job = tuple[Sequence[Window], Mapping[str, Intervention]]
"""Some prompts, and the interventions to reply to them under, by name."""


class RepliesModule(OnBackbone):
    """In each step every rank does one of the `jobs`, and `keep` is given all their replies as JSON lines.

    If the edits `steer`, they apply from the prompt's last token on, wherever the study's own do. In an encoder they
    apply at every word.
    """

    def __init__(self, data: StudyData, jobs: Sequence[Job], keep: Callable[[bytes], None], steer: bool) -> None:
        super().__init__()
        self.data, self.jobs, self.keep, self.steer = data, jobs, keep, steer
        self.steps = range(0, len(jobs), data.ranks.size)

    def test_step(self, first: int, _index: int) -> None:
        with self.full_precision(), torch.no_grad():
            lines = [line for job in self.jobs[first + self.data.ranks.rank :][:1] for line in self._lines(*job)]
        self.keep(self.data.ranks.join_bytes("".join(lines).encode()))

    def _lines(self, prompts: Sequence[Window], interventions: Mapping[str, Intervention]) -> Iterator[str]:
        data, by_name = self.data, self._replies(prompts, interventions)
        # Many edits leave a reply as it was, and it is then scored once.
        distinct = list(dict.fromkeys(each for own in by_name.values() for each in enumerate(own)))
        fluency = replies.fluency(data.backbone, [(prompts[i], x) for i, x in distinct], data.cache.batch_size)
        scores = np.empty((len(distinct), 0))
        if judge := data.task.judge:
            asked = [prompt_text(data.corpus.dev[prompts[i].sentence]) for i, _ in distinct]
            scores = judge(asked, [data.backbone.text_of(reply) for _, reply in distinct], self.device)
        figures = zip(distinct, fluency, scores.tolist(), strict=True)
        written = {key: Written(key[1], fluent, own) for key, fluent, own in figures}
        for name, own in by_name.items():
            yield from (json.dumps([name, prompts[i].sentence, written[i, x]]) + "\n" for i, x in enumerate(own))

    def _replies(self, prompts: Sequence[Window], interventions: Mapping[str, Intervention]) -> dict[str, list[Reply]]:
        data, goes_on = self.data, self.steer or self.data.request.edit_at in (ALL, SCORED)
        if self.steer and data.request.stack == ENCODER:
            prompts = [replace(prompt, edit=(prompt.words >= 0) & ~np.asarray(prompt.bare)) for prompt in prompts]
        elif self.steer:
            prompts = [replace(prompt, edit=prompt.score) for prompt in prompts]
        sizes = data.task.reply_tokens, data.cache.batch_size
        edits = {name: x.edits for name, x in interventions.items() if x.version is None}
        conditions = [ReplyEdits(own, own if goes_on else {}) for own in edits.values()]
        written = replies.under_edits(data.backbone, prompts, conditions, *sizes) if edits else []
        by_name = dict(zip(edits, written, strict=True))
        for name, each in interventions.items():
            if each.version is not None:
                by_name[name] = self._changed(prompts, each, goes_on)
        return by_name

    def _changed(self, prompts: Sequence[Window], intervention: Intervention, goes_on: bool) -> list[Reply]:
        """The replies to the counterfactuals in one slot, or to the prompts with a patch from those."""
        data, sizes = self.data, (self.data.task.reply_tokens, self.data.cache.batch_size)
        own = [[each for each in prompt.counterparts if each.slot == intervention.version] for prompt in prompts]
        if intervention.patch is None:
            return replies.under_edits(data.backbone, [each.window for (each,) in own], [UNEDITED], *sizes)[0]
        prompts = [replace(prompt, counterparts=each) for prompt, each in zip(prompts, own, strict=True)]
        return replies.with_patch(data.backbone, prompts, intervention.patch, goes_on, *sizes)
