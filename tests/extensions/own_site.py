"""Sites from outside the package: each of BERT's attention heads, and its MLP's neurons."""

from lightning_amnesic.models.hooks import PARTS, Part

PARTS["attention"] = Part(
    lambda block: block.attention.output.dense, at_input=True, heads=lambda config: config.num_attention_heads
)
PARTS["neurons"] = Part(lambda block: block.intermediate)
