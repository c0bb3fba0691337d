"""The error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class AmnesicError(ValueError):
    """Bad input or settings. The message is one line that names the cause and the remedy."""


def unknown(kind: str, name: str, known: Iterable[str]) -> AmnesicError:
    """The error for a name that is none of `known`, with the nearest one suggested."""
    names = list(known)
    nearest = get_close_matches(name, names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return AmnesicError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def require(condition: object, message: str) -> None:
    """Raise `AmnesicError(message)` unless `condition` holds."""
    if not condition:
        raise AmnesicError(message)


def check_version(version: object, supported: int, what: object) -> None:
    """Refuse a stored file whose format this release cannot read."""
    if not isinstance(version, int):
        raise AmnesicError(f"{what} has no format version, so lightning-amnesic did not write it. Check the path.")
    require(
        version <= supported,
        f"{what} has format version {version}, and this release reads up to {supported}. Upgrade lightning-amnesic.",
    )


def one_line(error: BaseException, limit: int = 300) -> str:
    """Another library's error, cut to fit in one of ours."""
    text = "".join(c for c in " ".join(str(error).split()) if c.isprintable())
    return text[:limit].rstrip(".") or type(error).__name__
