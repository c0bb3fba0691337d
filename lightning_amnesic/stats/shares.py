"""The chain from the changed text to the linear encoding: each link's effect, as a share of the one before."""

from collections.abc import Mapping
from math import sqrt

from lightning_amnesic.stored.results import Share

LINKS = {"patch": "counterfactual", "swap": "patch"}
"""Each condition, and the one whose effect it is a part of."""
# A shift this small, beside the model's own spread, is float32's rounding, however steady it is.
_ROUNDING = 1e-4


def gap_name(part: str) -> str:
    """Under this name, `Scores.shifts` has the paired difference between a link and its whole."""
    return f"{part} less {LINKS[part]}"


def shares(shifts: Mapping[str, tuple[float, float]], spread: float) -> dict[str, Share]:
    """From each shift and its interval's half-width. A share is left out unless its divisor is clear of zero.

    The interval is Fieller's: all ratios r at which the interval of `part - r * whole` holds zero. The half-width of
    the paired difference gives the covariance that this needs.
    """
    found = {}
    for name in (name for name in LINKS if gap_name(name) in shifts):
        (part, own), (whole, reach), (_, of_gap) = (shifts[x] for x in (name, LINKS[name], gap_name(name)))
        if abs(whole) > max(reach, _ROUNDING * spread):
            together = min(max((own**2 + reach**2 - of_gap**2) / 2, -own * reach), own * reach)
            a, b, c = whole**2 - reach**2, part * whole - together, part**2 - own**2
            root, share = sqrt(max(b**2 - a * c, 0)), part / whole
            bounds = min((b - root) / a, share), max((b + root) / a, share)
            found[name] = Share(of=LINKS[name], share=share, share_interval=bounds)
    return found
