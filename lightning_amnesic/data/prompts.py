"""Texts as prompts: joining a prompt to its answer, making chats, and putting a text's label on one position."""

from dataclasses import replace

from lightning_amnesic.data.checks import is_whole_text
from lightning_amnesic.data.positions import ALL, KEYWORDS, LAST, words_at
from lightning_amnesic.data.sentence import Corpus, Labels, Sentence
from lightning_amnesic.data.written import ASSISTANT, REPLY, as_passages
from lightning_amnesic.errors import require

_REPLY_WORD = "(reply)"


def awaits_reply(sentence: Sentence) -> bool:
    return sentence.written()[-1] == REPLY


def prompt_text(sentence: Sentence) -> str:
    """As it was written. A chat of several messages has a line for each, after its role."""
    passages = [each for each in sentence.written() if each != REPLY]
    return "\n".join(f"{each.role}: " * bool(passages[1:]) + each.text for each in passages)


def with_answers_joined(corpus: Corpus, continues: bool, score_at: str) -> Corpus:
    """Join each pair of texts into one, where they are a prompt and its answer.

    They always are for a causal model, which `continues` a text. For a masked model they are if the foil replaces the
    whole of the second text. Where answers follow, both texts are the prompt.
    """

    def is_answer(sentence: Sentence) -> bool:
        second = range(sentence.written()[0].words, len(sentence.words))
        return bool(sentence.answers) or (sentence.foil is not None and words_at(sentence, score_at) == list(second))

    def joined(sentence: Sentence) -> Sentence:
        if len(passages := sentence.written()) == 1 or passages[0].role:
            return sentence
        prompt, answer = passages
        return replace(sentence, passages=as_passages(sentence.words, prompt.text + (answer.gap or " ") + answer.text))

    if not (continues or all(map(is_answer, corpus.dev))):
        return corpus
    return corpus.map(joined)


def as_prompts(corpus: Corpus, chat: bool, replies: bool, label_at: str | None) -> Corpus:
    """Make each text a user's message if `chat`, and move a whole text's label to `label_at`.

    If the model `replies`, a chat gains a last word that stands for where the reply begins. Labels go there by default.
    """
    if not chat and label_at is None:
        return corpus
    require(
        label_at is None or is_whole_text(corpus.train),
        "--data.label_at places a whole text's label, and the property labels words already. Leave it out.",
    )

    def prompt(sentence: Sentence) -> Sentence:
        sentence = _as_chat(sentence, replies) if chat else sentence
        return _labelled_at(sentence, label_at or (LAST if awaits_reply(sentence) else ALL))

    corpus = corpus.map(prompt)
    train, dev = corpus.train, corpus.dev
    if odd := next((each for each in (*train, *dev) if awaits_reply(each) != awaits_reply(train[0])), None):
        require(
            label_at == ALL or dev[0].foil is not None,
            f"{odd.place}: some chats end with the assistant's message and some await it, so their labels would sit "
            "on unlike places. End them all one way, or give --data.label_at all.",
        )
    return corpus


def _as_chat(sentence: Sentence, replies: bool) -> Sentence:
    passages = sentence.written()
    require(
        len(passages) == 1 or passages[0].role,
        f"{sentence.place}: a pair of texts has no place in a chat template. Give a messages column with their roles.",
    )
    passages = [replace(each, role=each.role or "user") for each in passages]
    if not replies or passages[-1].role == ASSISTANT or sentence.foil is not None:
        return replace(sentence, passages=passages)

    def with_reply_word(column: Labels | str | None) -> Labels | str | None:
        return column if column is None or isinstance(column, str) else [*column, None]

    words, labels = [*sentence.words, _REPLY_WORD], with_reply_word(sentence.labels)
    others = {name: with_reply_word(column) for name, column in sentence.others.items()}
    return replace(sentence, words=words, labels=labels, others=others, passages=[*passages, REPLY])


def _labelled_at(sentence: Sentence, position: str) -> Sentence:
    if position == ALL or not isinstance(sentence.labels, str):
        return sentence
    require(
        position in KEYWORDS or position in sentence.positions,
        f"{sentence.place}: there is no column {position!r} here. Give --data.label_at one that all the data has.",
    )
    chosen = set(words_at(sentence, position))
    return replace(sentence, labels=[sentence.labels if i in chosen else None for i in range(len(sentence.words))])
