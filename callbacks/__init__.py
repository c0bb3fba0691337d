"""This checkout's callbacks: the built-in ones by a short path, and worked examples to copy.

This folder is not installed. Commands find it when they are run from the checkout:

    amnesic test --model.layer 6 --trainer.callbacks callbacks.NormLost
    amnesic run --trainer.callbacks callbacks.LabelWeight
"""

from callbacks.label_weight import LabelWeight
from callbacks.norm_lost import NormLost
from lightning_amnesic import ErasureCallback, INLPCallback

__all__ = ["ErasureCallback", "INLPCallback", "LabelWeight", "NormLost"]
