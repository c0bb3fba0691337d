"""Splits sentences into word pieces (tokens), and records which words each piece belongs to."""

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
    """A tokenised text. Each array has an entry for each of its n pieces.

    Attributes:
        ids: The token ids.
        words: The index of the first word that the piece overlaps; `NO_WORD` for a separator or a template's own text.
        until: The index of the last word that it overlaps.
        bare: Whether the piece is only whitespace. Such a piece is assigned to the next word.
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
    """The special tokens that go before a text, between the two texts of a pair, and after.

    If the model takes token type ids, `types` has five: for the prefix, the first text, the middle, the second text and
    the suffix.
    """

    prefix: Sequence[int] = ()
    middle: Sequence[int] = ()
    suffix: Sequence[int] = ()
    types: Sequence[int] | None = None

    @property
    def size(self) -> int:
        """The number of special tokens around each window of text."""
        return len(self.prefix) + len(self.suffix)


def spacing_for(tokenizer: Any, asked: Spacing, chat_template: bool) -> Literal["text", "words"]:
    """Whether to tokenise the running text or word by word.

    WordPiece splits at spaces and punctuation anyway, so for it the two give the same pieces.
    """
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
    """Whether a piece is only whitespace."""
    return not tokenizer.decode([piece]).strip()


class Splitter:
    """Tokenises sentences.

    With the spacing "text", it tokenises the running text and finds each piece's words by character offsets. With
    "words", it tokenises each word alone. A `prompt` goes before every text, and belongs to no word.
    """

    def __init__(
        self,
        tokenizer: Any,
        begins: bool,
        spacing: Spacing = "auto",
        chat_template: bool = False,
        template_args: Mapping[str, Any] | None = None,
        prompt: str = "",
    ) -> None:
        self.tokenizer, self.chat_template, self.template_args = tokenizer, chat_template, template_args or {}
        self.prompt, self.spacing = prompt, spacing_for(tokenizer, "text" if prompt else spacing, chat_template)
        self._word_cache: dict[str, list[int]] = {}
        self._text_cache: dict[str, tuple[list[int], list[Span]]] = {}
        self._bare_cache: dict[int, bool] = {}
        # Byte-level tokenizers mark a word's start only if they are shown the space before it.
        the, cat, both = self._encode(["the", "cat", "the cat"])["input_ids"]
        self._space = "" if the + cat == both else " "
        # A causal model's first position holds huge activations whatever the word, so give it to a special token.
        self._begin = [tokenizer.bos_token_id] if begins and tokenizer.bos_token_id is not None else []
        self.single, self.pair = self._frame([the], "the"), self._frame([the, cat], "the", "cat")

    def _encode(self, texts: list[str], **more: bool) -> Any:
        return self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False, **more)

    def _frame(self, pieces: Sequence[list[int]], *texts: str) -> Frame | None:
        """The special tokens that the tokenizer puts around `texts`; None if it then changes their own `pieces`."""
        framed = self.tokenizer(*texts)
        ids, types, edges = framed["input_ids"], framed.get("token_type_ids"), [0]
        for text_ids in pieces:
            if (
                start := next((i for i in range(edges[-1], len(ids)) if ids[i : i + len(text_ids)] == text_ids), None)
            ) is None:
                return None
            edges += [start, start + len(text_ids)]
        prefix, suffix = ids[: edges[1]] or self._begin, ids[edges[-1] :]
        if len(texts) == 1:
            return Frame(prefix, (), suffix)
        part_types = [types[min(edge, len(ids) - 1)] for edge in edges] if types and any(types) else None
        return Frame(prefix, ids[edges[2] : edges[3]], suffix, part_types)

    def frame_of(self, sentence: Sentence) -> Frame:
        if self.chat_template:
            return Frame()
        frame = self.pair if len(sentence.passages or ()) > 1 else self.single
        if frame is None:
            raise AmnesicError(
                f"{sentence.place}: the tokenizer changes a text's pieces when it adds special tokens, so they cannot "
                "be given to words. Use another --model.tokenizer."
            )
        return frame

    def learn(self, sentences: Sequence[Sentence]) -> None:
        """Tokenise many sentences in one call and cache the result, which is far quicker than one at a time."""
        if self.spacing == "words":
            self._cache_words(word for sentence in sentences for word in sentence.words)
        elif not self.chat_template:
            self._cache_texts(passage.text for sentence in sentences for passage in sentence.written())

    def _cache_words(self, words: Iterable[str]) -> None:
        if new := list({word for word in words if word not in self._word_cache}):
            self._word_cache.update(
                zip(new, self._encode([self._space + word for word in new])["input_ids"], strict=True)
            )

    def _cache_texts(self, texts: Iterable[str]) -> None:
        encoded = self._encode(new := list(set(texts)), return_offsets_mapping=True)
        self._text_cache = dict(
            zip(new, zip(encoded["input_ids"], encoded["offset_mapping"], strict=True), strict=True)
        )

    def __call__(self, sentence: Sentence, as_written: bool = False) -> Cut:
        """When tokenising word by word, `as_written` leaves out the space that is put before the first word."""
        passages = sentence.written()
        if self.chat_template:
            return self._chat(sentence, passages)
        require(
            passages[0].role is None,
            f"{sentence.place}: this is a chat, which needs the model's template. Add --data.chat_template true.",
        )
        if self.prompt:
            return self._prompted(sentence)
        if self.spacing == "words":
            parts = self._by_word(sentence.words, passages, as_written)
        else:
            parts = self._by_offsets(sentence, passages)
        if len(parts) == 1:
            return parts[0]
        between = Cut.of(self.frame_of(sentence).middle, NO_WORD)
        return Cut(*map(np.concatenate, zip(parts[0], between, parts[1], strict=True)))

    def continuations(self, sentence: Sentence, answers: Sequence[str]) -> list[np.ndarray]:
        """Each answer's ids: those that the prompt and the answer have together, past the number of the prompt's own.

        In a chat, an answer is the assistant's turn, and so has no spacing before it.
        """
        passages, prompt = sentence.written(), sentence.written()[-1].text
        if self.chat_template:
            whole = chat.rendered(self.tokenizer, passages[:-1], True, self.template_args, sentence.place)
            # No piece spans a special token, and after the last of those all is plain text.
            specials = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
            prompt = whole[max((whole.rfind(x) + len(x) for x in specials if x in whole), default=0) :]
            answers = [answer.strip() for answer in answers]
        own, *both = self._encode([prompt, *(prompt + answer for answer in answers)])["input_ids"]
        return [np.array(ids[len(own) :], np.int64) for ids in both]

    def pieces_of(self, text: str) -> tuple[list[int], list[Span]]:
        """A text's ids with no special tokens, and each one's characters if the tokenizer gives them."""
        encoded = self._encode([text], return_offsets_mapping=self.tokenizer.is_fast)
        return encoded["input_ids"][0], encoded.get("offset_mapping", [[]])[0]

    def _prompted(self, sentence: Sentence) -> Cut:
        ((passage, spans),), shift = with_spans(sentence.words, sentence.written()), len(self.prompt)
        ids, offsets = self.pieces_of(self.prompt + passage.text)
        cut = self._assign_to_words(ids, offsets, [(low + shift, high + shift) for low, high in spans], 0)
        inside = np.array([high > shift for _, high in offsets], bool)
        words, until = (np.where(inside, each, NO_WORD) for each in (cut.words, cut.until))
        return Cut(cut.ids, words, until, cut.bare & inside)

    def _by_word(self, words: Sequence[str], passages: Sequence[Passage], as_written: bool) -> list[Cut]:
        self._cache_words(words)
        pieces = [self._word_cache[word] for word in words]
        if as_written and self._space:
            pieces[:1] = self._encode(list(words[:1]))["input_ids"]
        parts, first = [], 0
        for passage in passages:
            end = first + passage.words
            owners = np.repeat(np.arange(first, end), list(map(len, pieces[first:end])))
            parts.append(Cut.of([piece for word in pieces[first:end] for piece in word], owners))
            first = end
        return parts

    def _by_offsets(self, sentence: Sentence, passages: Sequence[Passage]) -> list[Cut]:
        if any(passage.text not in self._text_cache for passage in passages):
            self._cache_texts(passage.text for passage in passages)
        parts, first = [], 0
        for passage, spans in with_spans(sentence.words, passages):
            parts.append(self._assign_to_words(*self._text_cache[passage.text], spans, first))
            first += passage.words
        return parts

    def _assign_to_words(
        self, ids: Sequence[int], offsets: Sequence[Span], spans: Sequence[Span], first_word: int
    ) -> Cut:
        """Match pieces at `offsets` with words at `spans`, in a text whose words are numbered from `first_word`."""
        self._bare_cache.update({piece: is_bare(self.tokenizer, piece) for piece in set(ids) - self._bare_cache.keys()})
        (starts, ends), (word_starts, word_ends) = (
            np.array(ranges, np.int64).reshape(-1, 2).T for ranges in (offsets, spans)
        )
        words, until = np.searchsorted(word_ends, starts, "right"), np.searchsorted(word_starts, ends, "left") - 1
        # The id is checked too, since a space marker that the tokenizer added has the offset of the next letter.
        bare = (until < words) | np.array([self._bare_cache[piece] for piece in ids], bool)
        words = np.minimum(words, len(spans) - 1)
        return Cut(np.array(ids, np.int64), words + first_word, np.where(bare, words, until) + first_word, bare)

    def _chat(self, sentence: Sentence, passages: Sequence[Passage]) -> Cut:
        located = [(passage, spans) for passage, spans in with_spans(sentence.words, passages) if passage != REPLY]
        messages = [passage for passage, _ in located]
        replies = passages[-1] == REPLY
        ids, offsets, starts = chat.tokenised(self.tokenizer, messages, replies, self.template_args, sentence.place)
        spans = [
            (start + low, start + high)
            for start, (_, word_spans) in zip(starts, located, strict=True)
            for low, high in word_spans
        ]
        cut = self._assign_to_words(ids, offsets, spans, 0)
        lows, highs = np.array(offsets).T
        inside = np.zeros(len(ids), bool)
        for start, message in zip(starts, messages, strict=True):
            inside |= (highs > start) & (lows < start + len(message.text)) & bool(message.text)
        words, until = (np.where(inside, indices, NO_WORD) for indices in (cut.words, cut.until))
        if replies:
            require(
                not inside[-1],
                f"{sentence.place}: the chat template adds nothing where the reply begins. Leave out "
                "--data.chat_template, and use --data.label_at last.",
            )
            words[-1] = until[-1] = len(spans)
        return Cut(cut.ids, words, until, cut.bare & inside)
