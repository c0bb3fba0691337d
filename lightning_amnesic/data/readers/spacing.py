"""A treebank sentence's running text, from its `# text` line or else from `SpaceAfter=No`."""

from collections.abc import Mapping, Sequence

from lightning_amnesic.data.written import Passage, Span, located, plain

Contractions = Mapping[int, tuple[int, str, str | None]]
"""By the index of a multiword token's first word: how many words it has, its form and its MISC."""


def as_written(
    words: Sequence[str], misc: object, text: str | None = None, contractions: Contractions | None = None
) -> list[Passage] | None:
    """A `text` that does not hold just the sentence's tokens is ignored."""
    if text and "".join(words) == "".join(text.split()):
        return plain(words, text)
    cells = misc if isinstance(misc, list | tuple) and len(misc) == len(words) else [None] * len(words)
    tokens, at = [], 0
    while at < len(words):
        count, form, cell = (contractions or {}).get(at, (1, words[at], cells[at]))
        tokens.append((form, words[at : at + count], "spaceafter=no" in (cell or "").lower()))
        at += count
    forms = [form for form, _, _ in tokens]
    if not text or not located(forms, text):
        text = "".join(form + " " * (not joined) for form, _, joined in tokens)
    text = text.strip()
    if located(words, text):
        return plain(words, text)
    spans: list[Span] = []
    for (start, end), (_, own, _) in zip(located(forms, text) or (), tokens, strict=True):
        spans += [(start + a, start + b) for a, b in located(own, text[start:end]) or [(0, end - start)] * len(own)]
    return [Passage(text, len(words), spans=spans)]
