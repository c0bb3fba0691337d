"""This checkout's callbacks: the built-in ones by a short path, and a worked example to copy.

This folder is not installed. From the checkout, `python train.py` finds it:

    python train.py test --trainer.callbacks callbacks.NormLost
"""

from callbacks.norm_lost import NormLost
from lightning_amnesic import ErasureCallback, INLPCallback

__all__ = ["ErasureCallback", "INLPCallback", "NormLost"]
