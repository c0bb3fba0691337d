"""Sites from outside the package: each of BERT's attention heads, and its MLP's neurons."""

from lightning_amnesic.models.hooks import PARTS, BlockPart

PARTS["attention"] = BlockPart(
    lambda block: block.attention.output.dense, at_input=True, heads=lambda config: config.num_attention_heads
)
PARTS["neurons"] = BlockPart(lambda block: block.intermediate)
