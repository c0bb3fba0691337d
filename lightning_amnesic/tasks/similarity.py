"""How well two texts match, by an embedding model or a cross-encoder, and how documents rank for each query."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lightning_amnesic.data.matching import relevance_of
from lightning_amnesic.data.sentence import Sentence
from lightning_amnesic.errors import require
from lightning_amnesic.models.anatomy import failure
from lightning_amnesic.models.architectures import SIMILARITY
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Pass, Passes
from lightning_amnesic.models.loading.embedders import DOCUMENT, QUERY, PretrainedEmbedder
from lightning_amnesic.models.readout import Outputs
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.models.tokenising.alignment import Aligner, Pieces
from lightning_amnesic.models.tokenising.pieces import Splitter
from lightning_amnesic.models.tokenising.windows import NOT_SCORED, Window
from lightning_amnesic.runtime.devices import full_precision
from lightning_amnesic.stats.measures import SCORE
from lightning_amnesic.tasks import ranking
from lightning_amnesic.tasks.ranking import Pool, Row
from lightning_amnesic.tasks.regression import TextScore
from lightning_amnesic.tasks.request import Request
from lightning_amnesic.tasks.task import by_name

_LEAST_COSINE = 0.995


class _Matching(TextScore):
    """A text's target is the number of its row, in the order in which they were met."""

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, request)
        self.rows: list[Row] = []
        self._graded = request.gold
        self.measures |= by_name(SCORE.computed(lambda outputs, _, targets: self._score(outputs, targets)))

    def _row(self, sentence: Sentence) -> Row:
        query, document = sentence.written()
        return Row(query.text, document.text, relevance_of(sentence, self._graded) or 0)

    def targets(self, pieces: Pieces) -> np.ndarray:
        self.rows.append(self._row(pieces.sentence))
        return np.full(len(pieces), len(self.rows) - 1)

    def resolve(self, targets: Tensor, unedited: Callable[[], Outputs]) -> Tensor:
        """The row's number, and then the unedited model's score."""
        return torch.cat([targets[:, None], self._score(unedited(), targets[:, None])], 1)

    def loss(self, outputs: Outputs, targets: Tensor) -> Tensor:
        return (self._score(outputs, targets) - targets[:, 1:]).square().sum()


class Reranking(_Matching):
    """A cross-encoder ranks only the documents that are listed with a query."""

    name = "reranking"

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, request)
        self.measures |= by_name(*ranking.measures(self.rows, 1, lambda pool, x: pool.table(x[:, 0], -np.inf)))

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        return request.ranks and super().suits(backbone, request) and backbone.config.num_labels == 1


class Similarity(_Matching):
    """Only the text that has the property is edited. The library itself embeds the texts that it is matched with."""

    name, objective, near, reads_padding = "similarity", SIMILARITY, 0.01, True

    def __init__(self, backbone: Backbone, request: Request) -> None:
        super().__init__(backbone, request)
        assert isinstance(backbone.source, PretrainedEmbedder)
        self.library, self._prompt = backbone.source.library, backbone.source.prompts.get(request.references, "")
        self.terms = self.terms.model_copy(update={"aim": "to match texts"})
        self._classes = [""]
        self._others: dict[str, Tensor] = {}
        self._checked = False
        if request.ranks:
            with self.library.truncate_embeddings(None):
                width = self.library.get_embedding_dimension()
            self.measures |= by_name(*ranking.measures(self.rows, width, self._all_scores))

    @classmethod
    def suits(cls, backbone: Backbone, request: Request) -> bool:
        return backbone.objective == cls.objective

    def _check_references(self) -> None:
        require(
            self.request.references in (QUERY, DOCUMENT),
            f"{self.backbone.name} embeds texts, so each needs another to be matched with. Name the text that has the "
            "property in --data.text_column, and the other in --data.document or --data.query.",
        )

    def check(self, site: Site) -> None:
        super().check(site)
        require(not self.request.chat_template, "An embedding model takes plain texts. Leave out --data.chat_template.")

    @cached_property
    def splitter(self) -> Splitter:
        return Splitter(self.backbone.tokenizer, False, self.request.spacing, prompt=self._prompt)

    def _row(self, sentence: Sentence) -> Row:
        texts = sentence.written()[0].text, next(iter(sentence.references), "")
        query, document = texts if self.request.references == QUERY else texts[::-1]
        return Row(query, document, relevance_of(sentence, self._graded) or 0)

    def targets(self, pieces: Pieces) -> np.ndarray:
        return super().targets(pieces) if pieces.sentence.references else np.full(len(pieces), NOT_SCORED)

    def scoring_windows(self, number: int, sentence: Sentence, align: Aligner) -> list[Window]:
        windows = super().scoring_windows(number, sentence, align)
        if windows and not self._checked:
            self._check_embedding(sentence, windows[0])
        return windows

    def _check_embedding(self, sentence: Sentence, window: Window) -> None:
        """The tokens and the prompt are ours, and so must be held to the library's."""
        backbone, text, self._checked = self.backbone, sentence.written()[0].text, True
        backbone.model.prompt_length = self.library.preprocess([text], prompt=self._prompt).get("prompt_length", 0)
        with torch.no_grad(), full_precision(backbone.device):
            passes = Passes.of([Pass(window, window.read)]).to(backbone.device)
            ours = backbone.model.finished(backbone.run(passes)[HEAD])
        if torch.cosine_similarity(ours, self._encoded([text], self.request.references)).item() < _LEAST_COSINE:
            raise failure(backbone.name, "embedding", f"its own `encode` differs from what is read at {sentence.place}")

    def _encoded(self, texts: Sequence[str], side: str) -> Tensor:
        encode = self.library.encode_query if side == QUERY else self.library.encode_document
        with full_precision(self.backbone.device):
            embeddings = encode(list(texts), convert_to_tensor=True, show_progress_bar=False)
        with torch.inference_mode(False):  # fine-tuning may need them
            return embeddings.to(self.backbone.device, torch.float32, copy=True)

    def _other_side(self, rows: Sequence[Row]) -> Tensor:
        side = DOCUMENT if self.request.references == QUERY else QUERY
        texts = [getattr(row, side) for row in rows]
        if new := sorted(set(texts) - self._others.keys()):
            self._others.update(zip(new, self._encoded(new, side), strict=True))
        return torch.stack([self._others[text] for text in texts])

    def _score(self, outputs: Outputs, targets: Tensor) -> Tensor:
        others = self._other_side([self.rows[int(number)] for number in targets[:, 0].tolist()])
        return self.library.similarity_pairwise(self.backbone.model.finished(outputs.logits), others)[:, None]

    def _all_scores(self, pool: Pool, vectors: np.ndarray) -> np.ndarray:
        """Every document is a candidate for every query. A text that is in several rows has its first row's edit."""
        step = 1 if self.request.references == QUERY else -1
        own, other = (np.unique(each, return_index=True)[1] for each in (pool.queries, pool.documents)[::step])
        ours = self.backbone.model.finished(torch.from_numpy(vectors[own]).to(self.backbone.device, torch.float32))
        sides = ours, self._other_side([pool.rows[i] for i in other])
        with full_precision(self.backbone.device):
            return self.library.similarity(*sides[::step]).cpu().numpy()
