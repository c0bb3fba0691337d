"""A site from outside the package: the neurons of BERT's MLP."""

from lightning_amnesic.models.hooks import PARTS, BlockPart

PARTS["neurons"] = BlockPart(lambda block: block.intermediate)
