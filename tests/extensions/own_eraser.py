"""Erasers from outside the package, as a function and as a `Fitter`. Both remove the span of the class means."""

import torch

from lightning_amnesic import Eraser, Fitter


def class_means(vectors, labels):
    means = torch.stack([vectors[labels == label].double().mean(0) for label in labels.unique()])
    return Eraser.orthogonal(torch.linalg.qr((means[1:] - means[0]).T).Q)


class ClassMeans(Fitter):
    minimal = True

    def fit(self, train, dev, seed):
        return class_means(train.vectors, train.labels)
