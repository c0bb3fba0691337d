"""Sentences to windows, as a study makes them."""

from lightning_amnesic.edits.concepts import Classes
from lightning_amnesic.models.tokenising.alignment import Aligner
from lightning_amnesic.tasks import Request, task_for


def aligner(backbone, classes, pieces="all", **request):
    return Aligner(backbone, task_of(backbone, **request).splitter, Classes(tuple(classes)).encode, pieces)


def task_of(backbone, **request):
    return task_for(backbone, Request(**request))


def windows_of(backbone, sentence, classes, pieces="all", **request):
    return task_of(backbone, **request).windows(aligner(backbone, classes, pieces, **request)(0, sentence))
