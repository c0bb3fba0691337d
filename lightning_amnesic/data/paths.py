"""Paths into nested cells, such as `meta.source` or `answers[0].text`. They are JMESPath expressions."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from lightning_amnesic.data.record import by_name, shown
from lightning_amnesic.data.values import to_python
from lightning_amnesic.errors import AmnesicError, one_line
from lightning_amnesic.runtime.importing import current_folder_importable

# Names match in any case, as those of columns do, but a value in 'quotes' or `backticks` keeps its own.
_LITERAL_OR_NAME = re.compile(r"""('(?:\\.|[^'\\])*'|`(?:\\.|[^`\\])*`)|"(?:\\.|[^"\\])*"|\w+""")


@lru_cache(256)
def compiled(path: str) -> Any:
    """The expression, or None if the text is no path."""
    try:
        return jmespath.compile(_LITERAL_OR_NAME.sub(lambda match: match[1] or match[0].lower(), path))
    except JMESPathError:
        return None


def keys_in(path: str) -> list[str]:
    """The keys that a path mentions, from left to right. The first is a column."""

    def keys(node: Any) -> Iterator[str]:
        if isinstance(node, dict):
            yield from [node["value"]] if node["type"] == "field" else ()
            for child in node["children"]:
                yield from keys(child)

    return list(keys(expression.parsed)) if (expression := compiled(path)) else []


def value_at(path: str, value: object, place: str) -> object:
    """What the path reaches in a value from `as_json`, or None."""
    try:
        return compiled(path).search(value)
    # The library lets Python's own errors through, as when it compares a string with a number.
    except (ValueError, TypeError) as error:
        raise AmnesicError(
            f"{place}: the path {shown(path, 80)} fails here ({one_line(error)[:200]}). Mend the path or the row."
        ) from error


def as_json(value: object) -> Any:
    """The value in dictionaries and lists alone, with its keys in lower case."""
    if isinstance(value := to_python(value), Mapping):
        return by_name((str(key), as_json(item)) for key, item in value.items())
    return list(map(as_json, value)) if isinstance(value, list | tuple) else value


def inner_values(value: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """The path of each value in an object and in the objects within it. Lists are not entered."""
    for key, item in value.items():
        path = prefix + (key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False))
        if isinstance(item, Mapping):
            yield from inner_values(item, f"{path}.")
        else:
            yield path, item


def names_a_function(path: str) -> bool:
    """Whether `module.function` exists. Nothing is imported, since a column may share its name with any script."""
    *modules, name = path.split(".")
    if not modules or not all(map(str.isidentifier, (*modules, name))):
        return False
    if modules[0] in sys.modules:
        return callable(getattr(sys.modules.get(".".join(modules)), name, None))
    with current_folder_importable():
        spec = find_spec(modules[0])
    for module in modules[1:]:
        spec = spec and PathFinder.find_spec(module, list(spec.submodule_search_locations or ()))
    source = spec and hasattr(spec.loader, "get_source") and spec.loader.get_source(spec.name)  # type: ignore[union-attr]
    defines = rf"^((def|class) {name}\b|{name}\b *[:=]|from \S+ import .*\b{name}\b)"
    return bool(source and re.search(defines, source, re.MULTILINE))
