"""Seeded samples of a corpus, cut into shards that do not depend on the labels or on the number of ranks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import xxhash

from lightning_amnesic.data import Sentence
from lightning_amnesic.data.copies import first_with_same
from lightning_amnesic.data.no_label import blank, labelled
from lightning_amnesic.models.engines.passes import Pass, passes_of
from lightning_amnesic.models.tokenising.alignment import Aligner, Pieces
from lightning_amnesic.models.tokenising.windows import NO_COUNTERPART, Window
from lightning_amnesic.runtime.ranks import Ranks

T = TypeVar("T")
WHOLE_TEXT = -1
"""The word and the piece of a row that stands for all of its sentence."""

# Positions through the model in one shard: a second or a few of work, which is all that a kill can lose.
_SHARD_POSITIONS = 2048
_MASKED_SHARD_POSITIONS = 16384
# Below this share of labelled words, encoding only those beats sharing an encoding with other properties.
_SPARSE = 0.1


@dataclass(frozen=True)
class Tokens:
    """What is known of each read position, as arrays [n]. The last three are its window's sets of positions."""

    labels: np.ndarray
    targets: np.ndarray
    sentences: np.ndarray
    words: np.ndarray
    pieces: np.ndarray
    fit: np.ndarray
    edit: np.ndarray
    score: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "Tokens":
        return Tokens(**{name: values[rows] for name, values in vars(self).items()})

    @classmethod
    def join(cls, parts: Sequence["Tokens"]) -> "Tokens":
        if not parts:
            return cls(*[np.empty(0, np.int64)] * 5, *[np.empty(0, bool)] * 3)
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    @classmethod
    def of(cls, window: Window) -> "Tokens":
        sentences = np.full(len(window.ids), window.sentence)
        score = window.score & (not window.changed)
        known = cls(window.labels, window.targets, sentences, window.words, window.ids, window.fit, window.edit, score)
        return known[window.read]


@dataclass(frozen=True)
class Shard:
    """Windows that are encoded and cached together, shortest first."""

    windows: Sequence[Window]
    mask_id: int | None

    @property
    def passes(self) -> list[Pass]:
        return passes_of(self.windows, self.mask_id)

    @cached_property
    def cost(self) -> int:
        return sum(_cost(window, self.mask_id) for window in self.windows)

    @cached_property
    def digest(self) -> str:
        """Stands for the pieces, the read positions and the masking; the labels have no part in it."""
        digest = xxhash.xxh3_128(str(self.mask_id).encode())
        for window in self.windows:
            digest.update(np.concatenate([[len(window.ids), len(window.read)], window.ids, window.read]).data)
            digest.update(b"" if window.types is None else window.types.tobytes())
            digest.update(b"together" * window.masks_together)
        return digest.hexdigest()

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens.join([Tokens.of(window) for window in self.windows])

    @cached_property
    def texts(self) -> Tokens:
        """A row for each window, where the model pools."""
        windows, tokens, whole = self.windows, self.tokens, np.full(len(self.windows), WHOLE_TEXT)
        # Each has the target of its first labelled token.
        starts = np.cumsum([0, *(len(window.read) for window in windows[:-1])])
        firsts = tokens[starts + [labelled(window.labels[window.read]).argmax() for window in windows]]
        edit, score = np.array([(x.edit.any(), x.score.any() and not x.changed) for x in windows]).T
        labels = np.concatenate([np.asarray(window.text_label) for window in windows])
        return replace(firsts, labels=labels, words=whole, pieces=whole, edit=edit, score=score)

    def counterparts(self, slot: int, patched: bool) -> np.ndarray:
        """For each row at the output head, the one that stands for it in the counterfactual `slot`, or else itself.

        If they are `patched`, only the rows at edited positions have one.
        """
        sizes = [len(window.read) if window.pooled_at is None else 1 for window in self.windows]
        firsts, rows = dict(zip(map(id, self.windows), np.cumsum([0, *sizes]), strict=False)), np.arange(sum(sizes))
        for window in self.windows:
            for each in (each for each in window.counterparts if each.slot == slot):
                edited = each.patched[0][window.read] if patched and window.pooled_at is None else True
                (matched,) = np.nonzero((each.outputs != NO_COUNTERPART) & edited)
                rows[firsts[id(window)] + matched] = firsts[id(each.window)] + each.outputs[matched]
        return rows


def _cost(window: Window, mask_id: int | None) -> int:
    return len(window.ids) * (1 if mask_id is None or window.masks_together else len(window.read))


@dataclass(frozen=True)
class Part:
    """The rows of one shard that belong to a split, and the rank that works on it."""

    shard: Shard
    rows: np.ndarray
    tokens: Tokens
    owner: int = 0


@dataclass(frozen=True, eq=False)
class Split:
    """Tokens in a fixed order. `sentences` is the corpus's list that they point into.

    The parts' `rows` count their shards' read positions, or, if `pooled`, their windows.
    """

    parts: Sequence[Part]
    sentences: Sequence[Sentence]
    pooled: bool = False

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens.join([part.tokens for part in self.parts])

    def __len__(self) -> int:
        return len(self.tokens)

    def owned_by(self, ranks: Ranks) -> Iterator[tuple[Part, slice]]:
        """This rank's parts, each with its place among the split's tokens."""
        start = 0
        for part in self.parts:
            if part.owner == ranks.rank:
                yield part, slice(start, start + len(part.rows))
            start += len(part.rows)

    def where(self, chosen: np.ndarray) -> "Split":
        """The tokens for which `chosen` [n] is true."""
        ends = np.cumsum([len(part.rows) for part in self.parts])
        kept = zip(self.parts, np.split(chosen, ends[:-1]), strict=False)
        parts = [replace(part, rows=part.rows[keep], tokens=part.tokens[keep]) for part, keep in kept if keep.any()]
        return replace(self, parts=parts)

    def first(self, count: int) -> "Split":
        """About the first `count` tokens. Shards hold randomly drawn sentences, so these are a random sample."""
        ends = np.cumsum([len(part.rows) for part in self.parts])
        return self if count >= len(self) else replace(self, parts=self.parts[: int(np.searchsorted(ends, count)) + 1])

    def at_head(self) -> "Split":
        """The rows at the output head: these tokens or, where the model pools, the texts that they are in."""
        if self.pooled or not self.parts or self.parts[0].shard.windows[0].pooled_at is None:
            return self
        parts = []
        for part in self.parts:
            texts = part.shard.texts
            rows = np.flatnonzero(np.isin(texts.sentences, part.tokens.sentences))
            parts.append(replace(part, rows=rows, tokens=texts[rows]))
        return replace(self, parts=parts, pooled=True)

    def scored(self) -> "Split":
        """The output head's rows to score: these tokens', and any in their sentences that are never fitted on."""
        if (texts := self.at_head()).pooled:
            return texts.where(texts.tokens.score)
        parts = []
        for part in self.parts:
            tokens = part.shard.tokens
            chosen = ~tokens.fit & np.isin(tokens.sentences, part.tokens.sentences)
            chosen[part.rows] = True
            if len(rows := np.flatnonzero(chosen & tokens.score)):
                parts.append(replace(part, rows=rows, tokens=tokens[rows]))
        return replace(self, parts=parts)

    def span(self, place: int) -> tuple[Sequence[str], slice]:
        """A token's sentence, and the words in it that the token stands for."""
        words, at = self.sentences[self.tokens.sentences[place]].words, int(self.tokens.words[place])
        return words, slice(0, len(words)) if at == WHOLE_TEXT else slice(at, at + 1)

    def by_word(self, column: Callable[[Sentence], Any], words: np.ndarray | None = None) -> np.ndarray:
        """Each token's entry [n] in its sentence's `column`: at its word or at `words` [n], and else the last."""
        numbers, owners = np.unique(self.tokens.sentences, return_inverse=True)
        columns = [column(self.sentences[number]) for number in numbers.tolist()]
        sizes = np.array(list(map(len, columns)), np.int64)
        at = np.minimum(self.tokens.words if words is None else words, sizes[owners] - 1) % sizes[owners]
        are_arrays = bool(columns) and isinstance(columns[0], np.ndarray)
        entries = np.concatenate(columns) if are_arrays else np.fromiter(chain(*columns), object)
        return entries[(np.cumsum(sizes) - sizes)[owners] + at]

    def relabelled(self, labels: np.ndarray) -> "Split":
        """The same tokens with other `labels` [n], less those that now have none."""
        ends = np.cumsum([len(part.rows) for part in self.parts])
        pairs = zip(self.parts, np.split(labels, ends[:-1]), strict=False)
        parts = [replace(part, tokens=replace(part.tokens, labels=new)) for part, new in pairs]
        return replace(self, parts=parts).where(labelled(labels))

    def dealt_to(self, ranks: int, after: "Split | None" = None) -> "Split":
        """Give each shard, dearest first, to the rank with the least work so far, counting the split `after`."""
        earlier, parts = after.parts if after else (), list(self.parts)
        loads = [sum(part.shard.cost for part in earlier if part.owner == rank) for rank in range(ranks)]
        for i in sorted(range(len(parts)), key=lambda i: -parts[i].shard.cost):
            owner = loads.index(min(loads))
            loads[owner] += parts[i].shard.cost
            parts[i] = replace(parts[i], owner=owner)
        return replace(self, parts=parts)


def in_groups(items: Iterable[T], size: Callable[[T], int], least: int) -> Iterator[list[T]]:
    """Runs of items whose sizes add up to `least` or just over, and then the rest."""
    group, total = [], 0
    for item in items:
        group.append(item)
        if (total := total + size(item)) >= least:
            yield group
            group, total = [], 0
    if group:
        yield group


def shuffled(count: int, seed: int) -> np.ndarray:
    # numpy freezes this generator's stream, so a seed names the same sample in every version.
    return np.random.RandomState(seed).permutation(count)


def drawing_order(sentences: Sequence[Sentence], seed: int) -> np.ndarray:
    """A random order, in which the sentences of a pair come together."""
    order = shuffled(len(sentences), seed)
    return order[np.argsort(first_with_same(sentences[i].pair or i for i in order.tolist()), kind="stable")]


def draw(
    sentences: Sequence[Sentence],
    aligner: Aligner,
    windows_of: Callable[[Pieces], list[Window]],
    mask_id: int | None,
    budget: int | None,
    seed: int,
    least_texts: int = 0,
    mask_every: int | None = None,
) -> Split:
    """Whole sentences in seeded random order, up to exactly `budget` positions to fit on, or `least_texts` if more.

    Shards are cut along that order and the last is kept whole, so a smaller budget or another property finds its
    shards among those of a larger one. With `mask_every`, pieces that lie so far apart are masked in one pass.
    """
    order = drawing_order(sentences, seed)
    windows = (window for pieces in _aligned(sentences, order, aligner) for window in windows_of(pieces))
    with_label = sum(label is not None for sentence in sentences for label in sentence.word_labels())
    if with_label < _SPARSE * sum(len(sentence.words) for sentence in sentences):
        windows = (replace(window, read=np.flatnonzero(window.fit | window.score)) for window in windows)
    parts: list[Part] = []
    left, turns = np.inf if budget is None else budget, np.argsort(order)
    with_labels = (turn for turn, number in enumerate(order) if sentences[number].labels is not None)
    last_needed = max(islice(with_labels, least_texts), default=-1)
    groups = (x.masked_apart(mask_every) if mask_every and mask_id is not None else [x] for x in windows if len(x.read))
    for shard in _shards(groups, mask_id):
        rows, turn = np.flatnonzero(shard.tokens.fit), turns[shard.tokens.sentences]
        if len(rows) > (room := max(left, (turn[rows] <= last_needed).sum())):
            rows = np.sort(rows[np.argsort(turn[rows], kind="stable")[: int(room)]])
        if len(rows):
            parts.append(Part(shard, rows, shard.tokens[rows]))
        left -= len(rows)
        if left <= 0 and turn.max() > last_needed:
            break
    return Split(parts, sentences)


def of_sentences(groups: Iterable[Sequence[Window]], sentences: Sequence[Sentence], mask_id: int | None) -> Split:
    """Every read position of some sentences' windows. No sentence is cut between shards."""
    shards = _shards(filter(None, groups), mask_id)
    return Split([Part(shard, np.arange(len(shard.tokens)), shard.tokens) for shard in shards], sentences)


def with_text_labels(split: Split, sentences: Sequence[Sentence], labels: np.ndarray) -> Split:
    """A split of labelled texts, with other `labels` [sentences]. Its shards keep their digests."""
    none = blank(1, labels)

    def relabelled(window: Window) -> Window:
        label = labels[window.sentence, None]
        text_label = None if window.text_label is None else label
        new = replace(window, labels=np.where(labelled(window.labels), label, none), text_label=text_label)
        return new if labelled(label) else replace(new, **dict.fromkeys(("fit", "edit", "score"), window.fit & False))

    shards = (replace(part.shard, windows=list(map(relabelled, part.shard.windows))) for part in split.parts)
    parts = [replace(part, shard=x, tokens=x.tokens[part.rows]) for part, x in zip(split.parts, shards, strict=True)]
    return (whole := Split(parts, sentences)).where(whole.tokens.fit)


def _aligned(sentences: Sequence[Sentence], order: np.ndarray, aligner: Aligner) -> Iterator[Pieces]:
    for step, number in enumerate(order.tolist()):
        if step % 1000 == 0:
            aligner.splitter.learn([sentences[i] for i in order[step : step + 1000]])
        yield aligner(number, sentences[number])


def _shards(groups: Iterable[Sequence[Window]], mask_id: int | None) -> Iterator[Shard]:
    size = _SHARD_POSITIONS if mask_id is None else _MASKED_SHARD_POSITIONS
    for chosen in in_groups(groups, lambda group: sum(_cost(window, mask_id) for window in group), size):
        yield Shard(sorted(chain(*chosen), key=lambda window: len(window.ids)), mask_id)
