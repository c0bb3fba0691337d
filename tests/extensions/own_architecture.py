"""An architecture from outside the package, whose logits are not linear in its last vectors."""

from lightning_amnesic.encoding.architectures import ARCHITECTURES, Architecture


def soft_cap(config, scores):
    return config.final_logit_softcapping * (scores / config.final_logit_softcapping).tanh()


ARCHITECTURES["gemma2"] = Architecture("layers", causal=True, after=soft_cap)
