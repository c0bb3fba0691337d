"""What sets `run`, `labels`, `layers` and `scan` apart. The runner does everything else."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.sites import Site
from lightning_amnesic.stored.results import Note, Result
from lightning_amnesic.studies.evaluation import Evaluator
from lightning_amnesic.studies.findings import Conclusion
from lightning_amnesic.studies.generations import Replies
from lightning_amnesic.studies.judging import Judging
from lightning_amnesic.studies.movement import at_position
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.protocol import Protocol, protocols
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.training import Training
from lightning_amnesic.tasks.sampling import Sample

Protocols = Mapping[StudyData, Mapping[Site, Protocol]]
"""What a study runs at each site, on the data of each position or of each property."""


class StudyKind(ABC):
    """The runner calls `sites`, `protocols` and `measured`, then `questions` for each data, and then `fields`.

    Attributes:
        result_type: What the study gives.
        predicted: The conditions whose predictions `fields` needs, beside vanilla's.
        notes: What it has to add to the result's notes.
        replies: Those that `fields` generated, beside any of the conditions'.
    """

    result_type: ClassVar[type[Result]]
    predicted: ClassVar[Collection[str]] = ()

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.notes: list[Note] = []
        self.replies: Replies = {}

    @abstractmethod
    def sites(self) -> list[Site]:
        """Check the study's own settings, read the corpus, and say where the edits are."""

    def protocols(self, sites: Sequence[Site]) -> Protocols:
        plan = self.plan
        positions = plan.datamodule.by_position(sites[0])
        return {data: protocols(data, sites, plan.settings, plan.callback.fitter) for data in positions}

    def measured(self, planned: Protocols, training: Training) -> Protocols:
        """Those of the protocols that are carried out."""
        return planned

    @abstractmethod
    def questions(self, training: Training, protocol: Mapping[Site, Protocol]) -> list[Question]:
        """Those on the data of `training`, with all that their conditions are made from."""

    def evaluator(self, training: Training, sites: Sequence[Site]) -> Evaluator:
        if training.data.task.judge:
            return Judging(training.data, training.folder, training.trainers, cached=False)
        return Evaluator(training.data, training.folder, training.trainers, sites[0].is_head, self.predicted)

    def other_properties(self, question: Question) -> Mapping[str, Sample]:
        """The further properties that the question's audit probes."""
        return {}

    @abstractmethod
    def fields(self, conclusions: Sequence[Conclusion], training: Training) -> dict[str, Any]:
        """The fields of `result_type` beyond those that every result has."""


class ErasingStudy(StudyKind):
    """Each of its questions has an eraser. Positions that are fitted on the same words share those."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._fitted: dict[tuple[object, ...], list[Question]] = {}

    def questions(self, training: Training, protocol: Mapping[Site, Protocol]) -> list[Question]:
        data, sites = training.data, list(protocol)
        if (key := (data.fitted_at, *sites)) not in self._fitted:
            with training.folder.timed("encoding"):
                data.encode(sites)
            self._fitted[key] = self.fitted(training, sites)
        return at_position(self._fitted[key], data)

    @abstractmethod
    def fitted(self, training: Training, sites: Sequence[Site]) -> list[Question]:
        """Each question, with its eraser fitted."""
