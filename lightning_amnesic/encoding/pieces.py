"""Words to word pieces, each piece knowing its word."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


class Splitter:
    """Tokenises each word by itself, so that no piece can be credited to a neighbour."""

    def __init__(self, tokenizer: Any, needs_begin_token: bool) -> None:
        self.tokenizer = tokenizer
        self._known: dict[str, list[int]] = {}
        # Byte-level tokenizers mark a word's start only if they are shown the space before it.
        the, cat, both = self._encode(["the", "cat", "the cat"])
        self._space = "" if the + cat == both else " "
        framed = tokenizer("the")["input_ids"]
        start = next(i for i in range(len(framed)) if framed[i : i + len(the)] == the)
        self.prefix: list[int] = framed[:start]
        self.suffix: list[int] = framed[start + len(the) :]
        # A causal model's first position holds huge activations whatever the word, so give it to a special token.
        if needs_begin_token and not self.prefix and tokenizer.bos_token_id is not None:
            self.prefix = [tokenizer.bos_token_id]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]

    def learn(self, words: Iterable[str]) -> None:
        """Tokenise many words in one call, which is far quicker than meeting them one by one."""
        new = list(set(words) - self._known.keys())
        if new:
            self._known.update(zip(new, self._encode([self._space + word for word in new]), strict=True))

    def __call__(self, words: Sequence[str], as_written: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The pieces' ids [n], and the index of each one's word [n]. `as_written` puts no space before the first."""
        self.learn(word for word in words if word not in self._known)
        pieces = [self._known[word] for word in words]
        if as_written and self._space:
            pieces[:1] = self._encode(list(words[:1]))
        ids = np.array([piece for word in pieces for piece in word], dtype=np.int64)
        return ids, np.repeat(np.arange(len(words)), [len(word) for word in pieces])


def spans(length: int, room: int, causal: bool) -> list[tuple[int, int, int, int]]:
    """Cover `length` pieces with windows of at most `room`, as (start, first read, end of read, end).

    The read stretches tile the sentence. Each has half a window of context: all on its left in a causal model,
    and split between both sides otherwise.
    """
    after = 0 if causal else room // 4
    before = room // 2 - after
    windows, done = [], 0
    while done < length:
        start = max(0, min(done - before, length - room))
        end = min(start + room, length)
        read_to = length if end == length else end - after
        windows.append((start, done, read_to, end))
        done = read_to
    return windows
