"""The controls that any study can have. Each makes its arms from a question and some seeds."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from lightning_amnesic.edits import controls
from lightning_amnesic.edits.closed_form import leace
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.stored.results import Note
from lightning_amnesic.studies.questions import Arm, Prefixes, Question

Control = Callable[[Question, Sequence[int]], list[Arm]]

_MATCHED_WITHIN = 0.02


def control_seeds(count: int) -> list[int]:
    return [(1000 * global_seed() + i) % 2**32 for i in range(count)]


def _first_ranks(question: Question, eraser: Eraser) -> Eraser:
    """An eigenvector's sign is arbitrary, so ranks that each kept their own could disagree."""
    return Eraser.from_bytes(question.train.ranks.from_first(eraser.to_bytes))


def random_control(name: str, make: Callable[[Question, int], Eraser], about: str | None = None) -> Control:
    """A control that erasure must beat for the verdict "used". `make` draws an eraser for a seed."""

    def arms(question: Question, seeds: Sequence[int]) -> list[Arm]:
        erasers = [_first_ranks(question, make(question, seed)) for seed in seeds]
        return [Arm(name, question.erasing(*erasers), against="amnesic", role="control", about=about)]

    return arms


def _rand(question: Question, seeds: Sequence[int]) -> list[Arm]:
    (arm,) = random_control("rand", lambda _, seed: controls.rand(question.eraser, seed))(question, seeds)
    return [replace(arm, curve=Prefixes(Prefixes.of(question.fit).directions))]


def _matched(question: Question, seeds: Sequence[int]) -> list[Arm]:
    eraser, covariance = question.eraser, question.covariance
    (arm,) = random_control("matched", lambda _, seed: controls.matched(eraser, covariance, seed))(question, seeds)
    wanted, got = eraser.variance_removed(covariance), question.variance_removed(arm.draws)
    if abs(got - wanted) <= _MATCHED_WITHIN * wanted:
        return [arm]
    message = (
        f"The matched control removes {got:.1%} of the variance, and the eraser {wanted:.1%}. "
        "No random subspace of that rank comes closer."
    )
    return [replace(arm, notes=[Note(code="control-unmatched", message=message)])]


def _leace(question: Question, seeds: Sequence[int]) -> list[Arm]:
    if question.minimal:
        return []
    eraser = _first_ranks(question, leace(question.train.moments))
    return [Arm("leace", question.erasing(eraser), against="vanilla", role="least change")]


MATCHED_MOVE = "matched_move"
CONTROLS: dict[str, Control] = {
    "rand": _rand,
    "matched": _matched,
    MATCHED_MOVE: random_control(MATCHED_MOVE, lambda question, seed: controls.matched_move(question.eraser, seed)),
    "dropout": random_control("dropout", lambda question, seed: controls.dropout(question.eraser, seed)),
    "leace": _leace,
}


def control_arms(question: Question, names: Collection[str], draws: int) -> list[Arm]:
    return [arm for name, arms in CONTROLS.items() if name in names for arm in arms(question, control_seeds(draws))]


def held_arms(question: Question, names: Collection[str], draws: int) -> list[Arm]:
    """Held erasure, and each random control made for it and kept off the held directions."""
    eraser, spared = question.hold.eraser, question.hold.spared
    if eraser is None or spared is None:
        return []
    arms = [Arm("held", question.erasing(eraser), against="vanilla", role="held")]
    for arm in control_arms(replace(question, eraser=eraser, minimal=True), names, draws):
        if arm.role == "control":
            drawn = question.erasing(*(controls.sparing(draw.erasers[question.site], spared) for draw in arm.draws))
            arms.append(Arm(f"held_{arm.name}", drawn, against="held", role="held control", about=arm.about))
    return arms
