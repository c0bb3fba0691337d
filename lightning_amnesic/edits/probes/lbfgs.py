"""Preconditioned L-BFGS for several independent convex problems that share each pass over the data.

torch's and SciPy's solve one problem, with no preconditioner and one line search for all classes.
"""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

_HISTORY = 12
_NEGLIGIBLE = 1e-9
# Reading `done` synchronises with the GPU, so it is read seldom. Steps after convergence change nothing.
_STEPS_PER_GPU_CHECK = 8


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
    conditioned = precondition(gradient)
    history: deque[tuple[Tensor, Tensor, Tensor, Tensor]] = deque(maxlen=_HISTORY)
    scale, step_size = torch.ones_like(loss), torch.ones_like(loss)
    done = torch.zeros((), dtype=torch.bool, device=start.device)
    check_every = 1 if start.is_cpu else _STEPS_PER_GPU_CHECK
    for step in range(1, max_steps + 1):
        # The two-loop recursion. The preconditioner is linear, so its stored outputs can be combined and reused.
        residual, direction, weights = gradient, conditioned, []
        for move, change, conditioned_change, inverse_curvature in reversed(history):
            weights.append(inverse_curvature * _dot(move, residual))
            residual, direction = residual - weights[-1] * change, direction - weights[-1] * conditioned_change
        direction = scale * direction
        for (move, change, _, inverse_curvature), weight in zip(history, reversed(weights), strict=True):
            direction = direction + (weight - inverse_curvature * _dot(change, direction)) * move
        gain = _dot(gradient, direction)
        done |= (gain / 2 <= tolerance * loss + _NEGLIGIBLE).all()
        if step % check_every == 0 and done:
            return point, True

        move = -step_size * direction
        new_loss, new_gradient = objective(point + move)
        new_conditioned = precondition(new_gradient)
        change, conditioned_change = new_gradient - gradient, new_conditioned - conditioned
        curvature = _dot(move, change)
        accepted = (new_loss <= loss - 1e-4 * step_size * gain) & ~done
        informative = accepted & (curvature > 1e-14)
        history.append((move, change, conditioned_change, torch.where(informative, 1 / curvature, 0)))
        scale = torch.where(informative, curvature / _dot(change, conditioned_change), scale)
        # A problem whose step failed stays where it is and tries a shorter one in the next shared pass.
        step_size = torch.where(accepted, 1.0, step_size * 0.3)
        point, loss = torch.where(accepted, point + move, point), torch.where(accepted, new_loss, loss)
        gradient, conditioned = (
            torch.where(accepted, new_gradient, gradient),
            torch.where(accepted, new_conditioned, conditioned),
        )
    return point, bool(done)
