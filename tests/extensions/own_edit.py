"""An edit from outside the package: each vector is replaced by the mean of its label's training vectors."""

import torch

from lightning_amnesic.studies.conditions import INTERVENTIONS
from lightning_amnesic.studies.conditions.condition import Condition, Draws


def draw(question, seeds):
    vectors, labels = question.train.vectors, question.train.labels
    means = torch.stack([vectors[labels == label].mean(0) for label in range(question.sample.concept.columns)])
    return Draws(question.applying(lambda states, context: means.to(states)[context.labels]))


INTERVENTIONS["class_mean"] = [Condition("class_mean", draw, against="vanilla", about="only the label's mean is left")]
