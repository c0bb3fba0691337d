"""A control from outside the package: the eraser itself, with its coordinates shuffled."""

import torch

from lightning_amnesic import Eraser
from lightning_amnesic.studies.conditions import CONTROLS
from lightning_amnesic.studies.conditions.controls import random_control


def shuffled(question, seed):
    eraser = question.eraser
    order = torch.randperm(eraser.width, generator=torch.Generator().manual_seed(seed))
    return Eraser(eraser.read[order], eraser.write[:, order], eraser.centre)


CONTROLS["shuffled"] = [random_control("shuffled", shuffled, about="the eraser with its coordinates shuffled")]
