"""An architecture from outside the package, which does more to its last scores than scale, cap and shift them."""

from lightning_amnesic.models.architectures import ARCHITECTURES, Architecture


def squashed(config, scores):
    return (config.final_logit_softcapping * (scores / config.final_logit_softcapping).tanh()).asinh()


ARCHITECTURES["gemma2"] = Architecture("layers", causal=True, after=squashed)
