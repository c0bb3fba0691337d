"""Finding a classifier's gold answers where `--data.target` names none, so that they can be held."""

from collections.abc import Collection, Mapping

from lightning_amnesic.data.record import column_key
from lightning_amnesic.stored.results import Note

_USUAL_NAMES = ("gold", "gold_label", "label", "labels", "target", "class")


def gold_column(columns: Mapping[str, Collection[str]], classes: Collection[str]) -> str | None:
    """The one column whose values are the model's own `classes`. Of several, a usual name wins, and then their case."""
    folded = set(map(str.casefold, classes))
    ranks = {
        name: (column_key(name) in _USUAL_NAMES, set(values) <= set(classes))
        for name, values in columns.items()
        # Holding the model's own predictions would hide any effect.
        if len(values) > 1 and set(map(str.casefold, values)) <= folded and "pred" not in column_key(name)
    }
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    return best[0] if len(best) == 1 else None


def gold_note(name: str) -> Note:
    message = (
        f"The column {name} has the model's own class names, so it is held as the gold answer. To score against it, "
        f"add --data.target {name}. To hold nothing, add --data.hold []."
    )
    return Note(code="gold-found", message=message)
