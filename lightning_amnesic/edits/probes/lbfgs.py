"""Preconditioned L-BFGS for several independent convex problems that share each pass over the data.

torch's and SciPy's solve one problem, with no preconditioner and one line search for all classes.
"""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

_HISTORY = 12
_NEGLIGIBLE = 1e-9
# Asking a GPU whether it is done makes it run dry. Steps after the last leave the solution where it is.
_STEPS_UNSEEN = 8


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def minimise(
    objective: Callable[[Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    precondition: Callable[[Tensor], Tensor],
    tolerance: float,
    max_steps: int,
) -> tuple[Tensor, bool]:
    """Minimise from `start` [problems, size]. `objective` gives losses [problems, 1] and their gradients.

    `precondition` multiplies by an estimate of the inverse Hessian. Returns the solution, and whether every problem
    converged: its next step was expected to gain less than the share `tolerance` of its loss.
    """
    point = start
    loss, gradient = objective(point)
    bent = precondition(gradient)
    history: deque[tuple[Tensor, Tensor, Tensor, Tensor]] = deque(maxlen=_HISTORY)
    scale, length = torch.ones_like(loss), torch.ones_like(loss)
    done, stride = torch.zeros((), dtype=torch.bool, device=start.device), 1 if start.is_cpu else _STEPS_UNSEEN
    for step in range(1, max_steps + 1):
        # The two-loop recursion. The preconditioner is linear, so stored products stand in for a new one.
        rest, direction, weights = gradient, bent, []
        for move, change, bent_change, inverse in reversed(history):
            weights.append(inverse * _dot(move, rest))
            rest, direction = rest - weights[-1] * change, direction - weights[-1] * bent_change
        direction = scale * direction
        for (move, change, _, inverse), weight in zip(history, reversed(weights), strict=True):
            direction = direction + (weight - inverse * _dot(change, direction)) * move
        gain = _dot(gradient, direction)
        done |= (gain / 2 <= tolerance * loss + _NEGLIGIBLE).all()
        if step % stride == 0 and done:
            return point, True

        move = -length * direction
        new_loss, new_gradient = objective(point + move)
        new_bent = precondition(new_gradient)
        change, bent_change = new_gradient - gradient, new_bent - bent
        curvature = _dot(move, change)
        better = (new_loss <= loss - 1e-4 * length * gain) & ~done
        informative = better & (curvature > 1e-14)
        history.append((move, change, bent_change, torch.where(informative, 1 / curvature, 0)))
        scale = torch.where(informative, curvature / _dot(change, bent_change), scale)
        # A problem whose step failed stays where it is and tries a shorter one in the next shared pass.
        length = torch.where(better, 1.0, length * 0.3)
        point, loss = torch.where(better, point + move, point), torch.where(better, new_loss, loss)
        gradient, bent = torch.where(better, new_gradient, gradient), torch.where(better, new_bent, bent)
    return point, bool(done)
