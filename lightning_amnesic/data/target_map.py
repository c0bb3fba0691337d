"""Reading `--data.target_map`: gold answers that the data spells in other words than the model does."""

from collections.abc import Mapping, Sequence
from unicodedata import normalize

from lightning_amnesic.data.label_sets import NO_CLASSES, items_of
from lightning_amnesic.data.numbers import is_number
from lightning_amnesic.data.record import Column, listed, replace_values, shown, values_in
from lightning_amnesic.data.values import as_column
from lightning_amnesic.errors import AmnesicError, require

TargetMap = Mapping[str, str | None]

# YAML reads these words as booleans, so `{yes: POSITIVE}` arrives with the key true.
_BOOLEANS = dict.fromkeys(("true", "yes", "on"), "true") | dict.fromkeys(("false", "no", "off"), "false")


def as_target_map(given: object) -> dict[str, str | None]:
    """The flag with strings for the numbers and booleans that YAML or Python gave."""
    example = '"{good: POSITIVE, bad: NEGATIVE, unsure: null}"'
    pairs = [(as_column(key), as_column(value)) for key, value in given.items()] if isinstance(given, Mapping) else []
    texts = {key.strip(): x and x.strip() for key, x in pairs if isinstance(key, str) and isinstance(x, str | None)}
    require(
        pairs and len(texts) == len(pairs) and "" not in texts.values(),
        f"--data.target_map is {shown(given, 80)}. Give each gold answer one class or null, as in {example}.",
    )
    return texts


def mapped(columns: Sequence[Column], changes: TargetMap, name: str, where: str, are_sets: bool) -> list[Column]:
    """The gold answers in the model's words. If they `are_sets` of classes, each class is renamed.

    A map that renames must cover every answer. Otherwise a forgotten 0 would be taken for the model's first class.
    """
    parts = {value: items_of(value) if are_sets else [value] for value in values_in(columns)}
    keys = {item: _key_of(item, changes) for items in parts.values() for item in items}
    renames = any(changes.values())
    if others := sorted(item for item, key in keys.items() if renames and key is None and item not in changes.values()):
        raise AmnesicError(
            f"{where}: {shown(name)} holds {listed(others)}, which --data.target_map does not list. Add each with its "
            "class, or with null if it means no gold answer."
        )
    require(
        any(keys.values()),
        f"{where}: {shown(name)} holds none of the answers in --data.target_map. It has {listed(sorted(keys))}.",
    )

    def renamed(items: Sequence[str]) -> str | None:
        classes = {changes[key] if (key := keys[item]) else item for item in items}
        return ", ".join(sorted(filter(None, classes))) or (NO_CLASSES if are_sets else None)

    result = replace_values(columns, {value: renamed(items) for value, items in parts.items()})
    require(values_in(result), f"{where}: --data.target_map leaves no gold answer in {shown(name)}. Give some a class.")
    return result


def _key_of(answer: str, changes: TargetMap) -> str | None:
    """The key that is spelt as the answer is, or else the one that YAML would have made of it."""

    def matches(key: str) -> bool:
        if is_number(key) and is_number(answer):
            return float(key) == float(answer)
        return normalize("NFC", key) in (normalize("NFC", answer), _BOOLEANS.get(answer.lower()))

    return answer if answer in changes else next(filter(matches, changes), None)
