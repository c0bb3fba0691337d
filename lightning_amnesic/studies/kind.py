"""What sets `run`, `labels` and `layers` apart. The runner does everything else."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from lightning_amnesic.models.sites import Site
from lightning_amnesic.stored.results import Note, Result
from lightning_amnesic.studies.findings import Conclusion
from lightning_amnesic.studies.plan import Plan
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.training import Training
from lightning_amnesic.tasks.sampling import Sample


class StudyKind(ABC):
    """The runner calls `sites`, then `questions` for each sample, and then `fields`.

    Attributes:
        result_type: What the study gives.
        predicted: The conditions whose predictions `fields` needs, beside vanilla's.
        notes: What it has to add to the result's notes.
    """

    result_type: ClassVar[type[Result]]
    predicted: ClassVar[Collection[str]] = ()

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.notes: list[Note] = []

    @abstractmethod
    def sites(self) -> list[Site]:
        """Check the study's own settings, read the corpus, and say where the edits are."""

    @abstractmethod
    def questions(self, training: Training, sites: Sequence[Site]) -> list[Question]:
        """Each with its eraser fitted."""

    def other_properties(self, question: Question) -> Mapping[str, Sample]:
        """The further properties that the question's audit probes."""
        return {}

    @abstractmethod
    def fields(self, conclusions: Sequence[Conclusion], training: Training) -> dict[str, Any]:
        """The fields of `result_type` beyond those that every result has."""
