"""Evaluation by generating. Each batch of replies is kept in the folder as it finishes, and none is written twice."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_hexdigest

from lightning_amnesic.lightning.interventions import NO_INTERVENTION, Intervention
from lightning_amnesic.lightning.replies import Job, RepliesModule
from lightning_amnesic.models.replies import PROMPTS_AT_ONCE, prompt_of, repetition
from lightning_amnesic.models.splits import in_groups
from lightning_amnesic.models.tokenising.windows import Window
from lightning_amnesic.stats.measures import ACCURACY, CHANGED, FLUENCY, REPETITION
from lightning_amnesic.stats.scores import Tally, Written
from lightning_amnesic.stored.folder import REPLIES
from lightning_amnesic.studies.evaluation import Evaluator

# About what a kill can lose. Larger jobs would be no quicker, since their conditions are cut into batches anyway.
_REPLIES_IN_A_JOB, _LEAST_PROMPTS = 512, 16


@dataclass(frozen=True)
class Judging(Evaluator):
    """Its tallies are of the judge's scores. If it `steers`, the edits apply from each prompt's last token on."""

    steers: bool = False

    def _tallies(self, wanted: Mapping[str, Intervention], predicted: Collection[str]) -> dict[str, Tally]:
        numbers, judge = self.data.units.tokens.sentences, self.data.task.judge
        assert judge is not None
        by_name = self.replies({self._vanilla: NO_INTERVENTION, **wanted}, numbers.tolist())
        vanilla, order = by_name[self._vanilla], np.argsort(numbers)
        before = np.array([vanilla[number].scores for number in numbers.tolist()])

        def tally(written: Mapping[int, Written]) -> Tally:
            own = [written.get(number, vanilla[number]) for number in numbers.tolist()]
            scores = np.array([each.scores for each in own])
            agrees = judge.agrees(scores, before).astype(float)
            measures = {ACCURACY: agrees, CHANGED: 1 - agrees, FLUENCY: np.array([each.fluency for each in own])}
            measures[REPETITION] = np.array([repetition(each.tokens) for each in own])
            by_sentence = {measure.name: values[order] for measure, values in measures.items()}
            return Tally(by_sentence, agrees, scores, np.zeros(len(own), np.int64), written)

        return {name: tally(written) for name, written in by_name.items()}

    def replies(self, wanted: Mapping[str, Intervention], numbers: Sequence[int]) -> dict[str, dict[int, Written]]:
        """By name, and by the number of each of these prompts that the intervention has something for."""
        written, asked = defaultdict[str, dict[int, Written]](dict), set(numbers)

        def read(lines: bytes) -> None:
            for line in lines.splitlines():
                with suppress(ValueError, TypeError):  # a damaged line is generated again
                    name, number, (tokens, *figures) = json.loads(line)
                    written[name][number] = Written(tuple(tokens), *figures)

        def keep(lines: bytes) -> None:
            self.folder.write(REPLIES.replace("*", xxh3_64_hexdigest(lines)), lines)
            read(lines)

        read(self.folder.read_all(REPLIES))
        prompts = [prompt_of(window) for window in self.data.scored_windows if window.sentence in asked]
        named = {f"{self.name}/{name}": intervention for name, intervention in wanted.items()}
        if jobs := list(_jobs(sorted(prompts, key=lambda prompt: len(prompt.ids)), named, written)):
            module = RepliesModule(self.data, jobs, keep, self.steers)
            with self.folder.timed("generation"):
                self.trainers.test("Generating", module, module.steps)
        return {name: {i: x for i, x in written[f"{self.name}/{name}"].items() if i in asked} for name in wanted}


def _jobs(
    prompts: Sequence[Window], wanted: Mapping[str, Intervention], done: Mapping[str, Collection[int]]
) -> Iterator[Job]:
    """They depend on what is wanted and not on what is done, so that a resumed study has the same batches."""
    for slot in dict.fromkeys(each.version for each in wanted.values()):
        own = {name: each for name, each in wanted.items() if each.version == slot}
        having = [x for x in prompts if slot is None or any(each.slot == slot for each in x.counterparts)]
        size = min(max(_REPLIES_IN_A_JOB // len(own), _LEAST_PROMPTS), PROMPTS_AT_ONCE)
        for group in in_groups(having, lambda _: 1, size):
            if todo := {name: x for name, x in own.items() if any(each.sentence not in done[name] for each in group)}:
                yield group, todo
