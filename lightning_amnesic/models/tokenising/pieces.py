"""Sentences to word pieces, each piece knowing its word."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.data.written import REPLY, Passage, Span, with_spans
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.models.tokenising import chat

Spacing = Literal["auto", "text", "words"]
NO_WORD = -1


class Cut(NamedTuple):
    """A text's pieces. Arrays are [n].

    Attributes:
        ids: The pieces.
        words: The first word that each holds a part of, or `NO_WORD` at a separator or a template's own piece.
        until: The last such word.
        bare: True at a piece that is only space. It holds no word, and goes with the next.
    """

    ids: np.ndarray
    words: np.ndarray
    until: np.ndarray
    bare: np.ndarray

    @classmethod
    def of(cls, ids: Sequence[int], words: np.ndarray | int) -> "Cut":
        owners = np.full(len(ids), words, np.int64)
        return cls(np.array(ids, np.int64), owners, owners, np.zeros(len(ids), bool))


@dataclass(frozen=True)
class Frame:
    """The special tokens before a text, between a pair, and after.

    `types` has the token type id of each of those and of the pair's two texts, in their order, if the model takes any.
    """

    prefix: Sequence[int] = ()
    middle: Sequence[int] = ()
    suffix: Sequence[int] = ()
    types: Sequence[int] | None = None

    @property
    def size(self) -> int:
        """The positions that each window spends on it."""
        return len(self.prefix) + len(self.suffix)


def spacing_for(tokenizer: Any, asked: Spacing, chat_template: bool) -> Literal["text", "words"]:
    """WordPiece splits at spaces and marks by itself, so its words alone give what it would make of the text."""
    has_offsets, name = tokenizer.is_fast, tokenizer.name_or_path or "The tokenizer"
    if chat_template:
        require(asked != "words", "A chat template is running text. Leave out --data.spacing words.")
        require(tokenizer.chat_template, f"{name} has no chat template. Leave out --data.chat_template.")
    if asked == "text" or chat_template:
        require(has_offsets, f"{name} does not say where its pieces lie in a text. Use --data.spacing words.")
        return "text"
    by_word = asked == "words" or not has_offsets or type(tokenizer.backend_tokenizer.model).__name__ == "WordPiece"
    return "words" if by_word else "text"


def is_bare(tokenizer: Any, piece: int) -> bool:
    return not tokenizer.decode([piece]).strip()


class Splitter:
    """Tokenises the running `text` and finds each piece's words by its offsets, or else the `words` one by one."""

    def __init__(
        self,
        tokenizer: Any,
        begins: bool,
        spacing: Spacing = "auto",
        chat_template: bool = False,
        template_args: Mapping[str, Any] | None = None,
    ) -> None:
        self.tokenizer, self.chat_template, self.template_args = tokenizer, chat_template, template_args or {}
        self.spacing = spacing_for(tokenizer, spacing, chat_template)
        self._words: dict[str, list[int]] = {}
        self._texts: dict[str, tuple[list[int], list[Span]]] = {}
        self._bare: dict[int, bool] = {}
        # Byte-level tokenizers mark a word's start only if they are shown the space before it.
        the, cat, both = self._encode(["the", "cat", "the cat"])["input_ids"]
        self._space = "" if the + cat == both else " "
        # A causal model's first position holds huge activations whatever the word, so give it to a special token.
        self._begin = [tokenizer.bos_token_id] if begins and tokenizer.bos_token_id is not None else []
        self.single, self.pair = self._frame([the], "the"), self._frame([the, cat], "the", "cat")

    def _encode(self, texts: list[str], **more: bool) -> Any:
        return self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False, **more)

    def _frame(self, pieces: Sequence[list[int]], *texts: str) -> Frame | None:
        """What the tokenizer puts around some texts, if it leaves their own pieces as they are."""
        framed = self.tokenizer(*texts)
        ids, types, cuts = framed["input_ids"], framed.get("token_type_ids"), [0]
        for own in pieces:
            if (start := next((i for i in range(cuts[-1], len(ids)) if ids[i : i + len(own)] == own), None)) is None:
                return None
            cuts += [start, start + len(own)]
        prefix, suffix = ids[: cuts[1]] or self._begin, ids[cuts[-1] :]
        if len(texts) == 1:
            return Frame(prefix, (), suffix)
        kinds = [types[min(cut, len(ids) - 1)] for cut in cuts] if types and any(types) else None
        return Frame(prefix, ids[cuts[2] : cuts[3]], suffix, kinds)

    def frame_of(self, sentence: Sentence) -> Frame:
        frame = Frame() if self.chat_template else self.pair if len(sentence.passages or ()) > 1 else self.single
        if frame is None:
            raise AmnesicError(
                f"{sentence.place}: the tokenizer changes a text's pieces when it adds special tokens, so they cannot "
                "be given to words. Use another --model.tokenizer."
            )
        return frame

    def learn(self, sentences: Sequence[Sentence]) -> None:
        """Tokenise for many sentences in one call, which is far quicker than meeting them one by one."""
        if self.spacing == "words":
            self._learn_words(word for sentence in sentences for word in sentence.words)
        elif not self.chat_template:
            self._learn_texts(passage.text for each in sentences for passage in each.written())

    def _learn_words(self, words: Iterable[str]) -> None:
        if new := list({word for word in words if word not in self._words}):
            self._words.update(zip(new, self._encode([self._space + word for word in new])["input_ids"], strict=True))

    def _learn_texts(self, texts: Iterable[str]) -> None:
        found = self._encode(new := list(set(texts)), return_offsets_mapping=True)
        self._texts = dict(zip(new, zip(found["input_ids"], found["offset_mapping"], strict=True), strict=True))

    def __call__(self, sentence: Sentence, as_written: bool = False) -> Cut:
        """Word by word, each has a space before it, but the first has none if it is `as_written`."""
        passages = sentence.written()
        if self.chat_template:
            return self._chat(sentence, passages)
        require(
            passages[0].role is None,
            f"{sentence.place}: this is a chat, which needs the model's template. Add --data.chat_template true.",
        )
        if self.spacing == "words":
            parts = self._by_word(sentence.words, passages, as_written)
        else:
            parts = self._by_offsets(sentence, passages)
        if len(parts) == 1:
            return parts[0]
        between = Cut.of(self.frame_of(sentence).middle, NO_WORD)
        return Cut(*map(np.concatenate, zip(parts[0], between, parts[1], strict=True)))

    def _by_word(self, words: Sequence[str], passages: Sequence[Passage], as_written: bool) -> list[Cut]:
        self._learn_words(words)
        pieces = [self._words[word] for word in words]
        if as_written and self._space:
            pieces[:1] = self._encode(list(words[:1]))["input_ids"]
        parts, first = [], 0
        for passage in passages:
            own = pieces[first : first + passage.words]
            owners = np.repeat(np.arange(first, first := first + passage.words), list(map(len, own)))
            parts.append(Cut.of([piece for word in own for piece in word], owners))
        return parts

    def _by_offsets(self, sentence: Sentence, passages: Sequence[Passage]) -> list[Cut]:
        if any(each.text not in self._texts for each in passages):
            self._learn_texts(each.text for each in passages)
        parts, first = [], 0
        for passage, spans in with_spans(sentence.words, passages):
            parts.append(self._placed(*self._texts[passage.text], spans, first))
            first += passage.words
        return parts

    def _placed(self, ids: Sequence[int], offsets: Sequence[Span], spans: Sequence[Span], first: int) -> Cut:
        """Pieces and words lie at `offsets` and `spans` in one text, whose first word has the number `first`."""
        self._bare.update({piece: is_bare(self.tokenizer, piece) for piece in set(ids) - self._bare.keys()})
        (starts, ends), (lows, highs) = (np.array(each, np.int64).reshape(-1, 2).T for each in (offsets, spans))
        words, until = np.searchsorted(highs, starts, "right"), np.searchsorted(lows, ends, "left") - 1
        # By its id too, since a marker that the tokenizer added itself is said to lie on the next letter.
        bare = (until < words) | np.array([self._bare[piece] for piece in ids], bool)
        words = np.minimum(words, len(spans) - 1)
        return Cut(np.array(ids, np.int64), words + first, np.where(bare, words, until) + first, bare)

    def _chat(self, sentence: Sentence, passages: Sequence[Passage]) -> Cut:
        found = [each for each in with_spans(sentence.words, passages) if each[0] != REPLY]
        replies = passages[-1] == REPLY
        messages = [each for each, _ in found]
        ids, offsets, starts = chat.tokenised(self.tokenizer, messages, replies, self.template_args, sentence.place)
        spans = [(start + a, start + b) for start, (_, own) in zip(starts, found, strict=True) for a, b in own]
        cut, (lows, highs) = self._placed(ids, offsets, spans, 0), np.array(offsets).T
        inside = np.zeros(len(ids), bool)
        for start, (passage, _) in zip(starts, found, strict=True):
            inside |= (highs > start) & (lows < start + len(passage.text)) & bool(passage.text)
        words, until = (np.where(inside, each, NO_WORD) for each in (cut.words, cut.until))
        if replies:
            require(
                not inside[-1],
                f"{sentence.place}: the chat template adds nothing where the reply begins. Leave out "
                "--data.chat_template, and use --data.label_at last.",
            )
            words[-1] = until[-1] = len(spans)
        return Cut(cut.ids, words, until, cut.bare & inside)
