"""What a model is asked to do, and how that is scored. Nothing outside this package asks which task is in use."""

from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.tasks.choice import CausalChoice, MaskedChoice
from lightning_amnesic.tasks.classifiers import MOST_ANSWERS, TextClass, WordClass
from lightning_amnesic.tasks.language import MaskedWord, NextToken
from lightning_amnesic.tasks.multilabel import TextLabels, WordLabels
from lightning_amnesic.tasks.options import CausalOptions, MaskedOptions
from lightning_amnesic.tasks.regression import TextScore, WordScore
from lightning_amnesic.tasks.replies import Continuation, Judged
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.seq2seq import Seq2SeqJudged, Seq2SeqOptions, Seq2SeqReply
from lightning_amnesic.tasks.similarity import Reranking, Similarity
from lightning_amnesic.tasks.span import Span
from lightning_amnesic.tasks.task import Task

__all__ = [
    "TASKS",
    "Request",
    "Task",
    "classes_of",
    "embeds",
    "has_few_answers",
    "matches",
    "predicts_masks",
    "takes_label_sets",
    "task_for",
]

TASKS: list[type[Task]] = [
    MaskedWord,
    NextToken,
    WordClass,
    TextClass,
    WordScore,
    TextScore,
    WordLabels,
    TextLabels,
    Continuation,
    Judged,
    MaskedChoice,
    CausalChoice,
    MaskedOptions,
    CausalOptions,
    Seq2SeqReply,
    Seq2SeqJudged,
    Seq2SeqOptions,
    Reranking,
    Similarity,
    Span,
]


def task_for(backbone: Backbone, request: Request) -> Task:
    """The last of `TASKS` that suits, so that a narrower task is added at the end."""
    return next(kind for kind in reversed(TASKS) if kind.suits(backbone, request))(backbone, request)


def takes_label_sets(backbone: Backbone) -> bool:
    """Whether a list of gold answers is one text's classes. The data cannot be read before this is known."""
    return TextLabels.suits(backbone, Request())


def embeds(backbone: Backbone) -> bool:
    """Whether the two texts of a pair go through the model apart."""
    return Similarity.suits(backbone, Request())


def matches(backbone: Backbone, graded: bool) -> bool:
    """Whether it scores a query with a document. A cross-encoder is known by that only if their relevance is given."""
    return embeds(backbone) or Reranking.suits(backbone, Request(ranks=graded))


def predicts_masks(backbone: Backbone) -> bool:
    return MaskedWord.suits(backbone, Request()) and backbone.mask_id is not None


def has_few_answers(backbone: Backbone, chooses: bool) -> bool:
    """Whether the task will have log-odds. This decides what is done to the data, and so comes before any task.

    A language model `chooses` if it has foils or options, or a judge.
    """
    return backbone.config.num_labels <= MOST_ANSWERS if _classifies(backbone) else chooses or backbone.objective.pools


def classes_of(backbone: Backbone) -> list[str]:
    """A classifier's names for its classes, which a column of gold answers may hold whatever they look like."""
    return list(map(str, backbone.config.id2label.values())) if _classifies(backbone) else []


def _classifies(backbone: Backbone) -> bool:
    return any(kind.suits(backbone, Request()) for kind in (TextClass, WordClass))
