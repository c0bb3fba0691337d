"""The conditions that each name in `--controls` and `--interventions` adds to a study. A new one is a line here."""

from lightning_amnesic.studies.conditions import controls, selectivity, subspaces, swap
from lightning_amnesic.studies.conditions.condition import Condition

CONTROLS: dict[str, list[Condition]] = {
    "rand": [controls.RAND],
    "matched": [controls.MATCHED],
    "matched_move": [controls.MATCHED_MOVE],
    "dropout": [controls.DROPOUT],
    "leace": [controls.LEACE],
    "control_task": [controls.CONTROL_TASK],
    "selectivity": [selectivity.WITH_LABEL, selectivity.WITHOUT_LABEL],
    "selectivity_unerased": [selectivity.UNERASED],
}
INTERVENTIONS: dict[str, list[Condition]] = {
    "swap": [swap.SWAP, swap.RANDOM_SWAP],
    "mnestic": [subspaces.MNESTIC, subspaces.RANDOM_MNESTIC],
    "scrub": [subspaces.SCRUBBED, subspaces.RANDOM_SCRUBBED],
}
