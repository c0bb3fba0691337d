"""An encoder-decoder's tasks. The encoder reads the text, and the decoder scores its answers or writes its reply."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lightning_amnesic.data.no_label import labelled
from lightning_amnesic.data.positions import LABELLED, SCORED
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import require
from lightning_amnesic.models.architectures import SEQ2SEQ
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.sites import ENCODER, Site
from lightning_amnesic.models.tokenising.alignment import Pieces, in_windows
from lightning_amnesic.models.tokenising.pieces import NO_WORD
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.tasks.language import NextToken
from lightning_amnesic.tasks.options import Options
from lightning_amnesic.tasks.positions import fitted_positions, only_label, windows_scoring
from lightning_amnesic.tasks.replies import Continuation, Judged
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.stacks import joined


class _Seq2Seq(NextToken):
    """The decoder has none of the text's words, so its positions all take the text's one label."""

    objective = SEQ2SEQ

    def __init__(self, backbone: Backbone, request: Request) -> None:
        in_decoder = request.stack != ENCODER and request.edit_at == LABELLED
        super().__init__(backbone, replace(request, edit_at=SCORED) if in_decoder else request)
        self.long_sentences = "were cut to it"

    def check(self, site: Site) -> None:
        super().check(site)
        name, request = self.backbone.name, self.request
        require(
            request.score_at == LABELLED and request.label_of == "current" and bool(request.options) == request.foil,
            f"{name} is an encoder-decoder, which is scored on what follows a text and not on its words. Leave out "
            "--data.score_at and --data.label_of, and with --data.foil give --data.answer too.",
        )
        require(
            site.stack == ENCODER or (request.edit_at == SCORED and request.one_label),
            f"The decoder of {name} reads none of the text's words, so an edit at {site.in_words} needs one label for "
            "each text, and no --data.edit_at. To edit words, give --model.layer a site such as encoder.2.",
        )
        require(
            site.stack != ENCODER or request.edit_at != SCORED,
            "The scored positions are the decoder's. Give --model.layer a site such as decoder.2, or edit other words.",
        )

    def windows(self, pieces: Pieces) -> list[Window]:
        pieces = pieces.cut_to(self.backbone.limit)
        windows = in_windows(self.backbone, pieces, pieces.ids, fitted_positions(self.request, pieces, pieces.ids))
        both = (self._with_decoder(each, pieces, np.array([NOT_SCORED])) for each in windows)
        return [replace(each, score=each.fit & False, read=np.flatnonzero(each.fit)) for each in both]

    def _followed_by(self, prompt: Pieces, ids: np.ndarray, longest: int) -> list[Window]:
        pieces = prompt.cut_to(self.backbone.limit)
        windows = windows_scoring(self.backbone, self.request, pieces, pieces.ids, pieces.of_text)
        return [self._with_decoder(each, pieces, ids) for each in windows]

    def _with_decoder(self, encoder: Window, pieces: Pieces, answer: np.ndarray) -> Window:
        """The decoder is given its start and all but the answer's last token, and predicts the answer."""
        ids = np.array([*self.backbone.decoder_start, *answer[:-1]])
        score, label = np.arange(len(ids)) >= len(ids) - len(answer), only_label(pieces.word_labels)
        targets, no = np.append(np.full(len(ids) - len(answer), NOT_SCORED), answer), score & False
        edit = score & (self.request.edit_at == SCORED)
        fit, words = edit & labelled(label), np.full(len(ids), NO_WORD)
        decoder = Window(0, ids, words, label.repeat(len(ids)), targets, fit, edit, score, no, own_label=no, bare=no)
        window = joined(replace(encoder, score=encoder.score & False), decoder, self.request.stack)
        return replace(window, read=np.flatnonzero(window.score))


class Seq2SeqReply(_Seq2Seq, Continuation):
    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        return backbone.objective == cls.objective


class Seq2SeqJudged(Seq2SeqReply, Judged):
    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        return request.judge is not None and super().suits(backbone, request)


class Seq2SeqOptions(Options, _Seq2Seq):
    """An answer is tokenised alone, with no end token, as lm-evaluation-harness does."""

    def _ids(self, sentence: Sentence, answers: Sequence[str]) -> list[np.ndarray]:
        return [np.array(self.splitter.pieces_of(answer.strip())[0], np.int64) for answer in answers]
