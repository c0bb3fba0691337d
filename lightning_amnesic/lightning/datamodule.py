"""The LightningDataModules: a corpus with its seeded sample, and the rows for one eraser."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Literal, NamedTuple, get_args

import pytorch_lightning as pl

from lightning_amnesic.data import Corpus, Sentence, Source, corpus_from_sentences, load_corpus
from lightning_amnesic.data.checks import is_whole_text, labels_last_words
from lightning_amnesic.data.counterfactuals.from_data import from_own_words
from lightning_amnesic.data.counterfactuals.pairing import in_pairs
from lightning_amnesic.data.counterfactuals.versions import value_of
from lightning_amnesic.data.matching import is_ranking
from lightning_amnesic.data.positions import ALL, LABELLED, LAST, SCORED
from lightning_amnesic.data.prompts import as_prompts, awaits_reply, with_answers_joined
from lightning_amnesic.data.record import column_key, most
from lightning_amnesic.data.source import AUTO, held_names
from lightning_amnesic.data.splitting import StudyNeeds
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.lightning.batches import EvaluationBatches, TrainingBatches
from lightning_amnesic.lightning.context import global_seed, ranks_of, shows_progress
from lightning_amnesic.lightning.study_data import FitData, StudyData
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.cache import VectorCache
from lightning_amnesic.models.judges import Judge
from lightning_amnesic.models.sites import ENCODER, HEAD, Site
from lightning_amnesic.models.tokenising.alignment import LabelledPieces
from lightning_amnesic.models.tokenising.pieces import Spacing
from lightning_amnesic.runtime.files import cache_folder
from lightning_amnesic.runtime.ranks import Ranks
from lightning_amnesic.stored.results import Note
from lightning_amnesic.tasks import (
    Request,
    Task,
    classes_of,
    embeds,
    has_few_answers,
    matches,
    predicts_masks,
    takes_label_sets,
    task_for,
)
from lightning_amnesic.tasks.folds import Folds
from lightning_amnesic.tasks.sampling import Budget, Sample, TokenBudget, take_sample
from lightning_amnesic.tasks.scoring import Scoring

log = logging.getLogger(__name__)

_TOKENS_PER_DIMENSION = 5
_TEXTS_LOOKED_AT = 200  # to see whether each has one label
_OF_FITTING = ("cross-fitted", "few-tokens-for-width", "fewer-train-tokens", "dev-in-train", "labels-seen-once")
_NOTHING_TO_TRAIN_ON = (
    "No training text has a gold answer to fine-tune on. Give the training data the columns that --data.target, "
    "--data.edit_at, --data.score_at and --data.foil name."
)


class InMemory(NamedTuple):
    """Data from Python, under `train` and perhaps `dev`: DataFrames and Datasets, or else lists of sentences.

    `function` makes their counterfactuals, and `judge` scores the replies.
    """

    tables: Mapping[str, Any] = {}
    sentences: Mapping[str, Any] = {}
    function: Callable[..., object] | None = None
    judge: Callable[..., object] | None = None


class Purpose(NamedTuple):
    """What the data is read for, as far as that bears on it.

    Attributes:
        is_study: Only a study scores counterfactuals, so only then are any made unasked.
        has_eraser_of_words: A saved eraser of the labelled words is used, so the sample must be of those words too.
        masked: Whether a saved eraser was fitted on masks, if one is used.
        refits: Every edit is quick to fit again, as cross-fitting needs. A fine-tuned head is not.
        keeps_length: A patch cannot change a text's length, since some site is a part of a block.
        only_patches: Where a patch decides, nothing else is measured.
        properties: Those of a scan.
        at_head: `--model.layer` is the output head.
        new_tokens: The most in a reply, if the task turns out to score replies.
        wants_replies: A flag for replies was given.
        judge: Gives what scores them. It is first called when a task is made.
    """

    is_study: bool = False
    has_eraser_of_words: bool = False
    masked: bool | None = None
    refits: bool = False
    keeps_length: bool = False
    only_patches: bool = False
    properties: tuple[str, ...] = ()
    at_head: bool = False
    new_tokens: int = 1
    wants_replies: bool = False
    judge: Callable[[], Judge] | None = None


SENTENCE_FLAGS = (
    *("property", "numeric", "level", "missing", "dev_fraction"),
    *("edit_at", "score_at", "label_at", "hold", "group", "by", "counterfactual", "substitute", "target_map"),
)
"""The `--data` flags that bear on how sentences in memory are read."""


class AmnesicDataModule(pl.LightningDataModule):
    """The data.

    Args:
        masked: Replace each labelled piece by the mask token, and read its position. `auto` does so where a masked LM
            predicts those pieces, since it would otherwise copy them. With a saved eraser, `auto` follows that.
        max_train_tokens: How many labelled word pieces to sample for training, held-out part included. `auto` is
            12,000 masked ones. Otherwise it is 100,000, and where the label is a text's, at least 5,000 texts.
        max_eval_tokens: How many to evaluate on, or how many items or replies. `auto` is 2,000 masked ones, 1,000
            replies, or 200 with a judge. Otherwise it is all, as null is.
        seed: The seed of the training sample. By default the run's; fix it to share one encoding between seeds.
        pieces: Whether `all` pieces of a word take its label, or only the `first` or the `last`.
        label_of: In a causal model, whether a position has the `current` token's label or the `predicted` one's.
        batch_size: Positions in one pass through the model. It changes speed and memory, not results.
        train_batch_size: Tokens in one fine-tuning step, over all devices together.
        cache_dir: Where vectors and downloaded corpora are kept. By default $AMNESIC_CACHE_DIR or the user's cache.
        spacing: `text` tokenises the text as it was written, and `words` each word alone. `auto` is `words` for a
            WordPiece tokenizer, and else `text`.
        mask_every: In the training sample, pieces that lie this far apart are masked in one pass. With null, each has
            a pass of its own, as in the paper and in every evaluation.
    """

    def __init__(
        self,
        masked: bool | Literal["auto"] = "auto",
        max_train_tokens: TokenBudget = "auto",
        max_eval_tokens: TokenBudget = "auto",
        seed: int | None = None,
        pieces: LabelledPieces = "all",
        label_of: Literal["current", "predicted"] = "current",
        batch_size: int = 4096,
        train_batch_size: int = 512,
        cache_dir: str | None = None,
        spacing: Spacing = "auto",
        mask_every: int | None = 7,
        **source: Any,
    ) -> None:
        super().__init__()
        self.source = Source(**source)
        sizes = {
            "max_train_tokens": max_train_tokens,
            "max_eval_tokens": max_eval_tokens,
            "batch_size": batch_size,
            "train_batch_size": train_batch_size,
        }
        for name, size in sizes.items():
            is_auto = name.startswith("max_") and size == AUTO
            valid = size is None or is_auto or (not isinstance(size, str) and size > 0)
            require(valid, f"--data.{name} is {size}. Give 1 or more.")
        require(masked in (True, False, AUTO), f"--data.masked is {masked!r}. Give auto, true or false.")
        require(mask_every is None or mask_every > 1, f"--data.mask_every is {mask_every}. Give 2 or more, or null.")
        require(pieces in get_args(LabelledPieces), f"--data.pieces is {pieces!r}. Give all, first or last.")
        require(label_of in ("current", "predicted"), f"--data.label_of is {label_of!r}. Give current or predicted.")
        require(spacing in get_args(Spacing), f"--data.spacing is {spacing!r}. Give auto, text or words.")
        require(seed is None or 0 <= seed < 2**32, f"--data.seed is {seed}. Give a number from 0 to 2**32 - 1.")
        choices = {"masked": masked, "seed": seed, "pieces": pieces, "label_of": label_of, "cache_dir": cache_dir}
        self.settings: dict[str, Any] = {**asdict(self.source), **sizes, **choices, "spacing": spacing}
        self.settings["mask_every"] = mask_every
        self.in_memory = InMemory()
        self.purpose = Purpose()
        self._positions: Sequence[str] | None = None
        self._by_position: list[StudyData] = []
        self._corpus: Corpus | None = None
        self._prompts: dict[bool, Corpus] = {}
        self._bound: StudyData | None = None

    @classmethod
    def from_corpus(cls, corpus: Corpus, **settings: Any) -> "AmnesicDataModule":
        """For sentences in memory. Here `property` only names the labels."""
        data = cls(**{"property": "label", "numeric": corpus.numeric, **settings})
        data._corpus = corpus
        return data

    @property
    def seed(self) -> int:
        return global_seed() if self.settings["seed"] is None else self.settings["seed"]

    def read(
        self,
        others: bool = False,
        positions: Sequence[str] | None = None,
        backbone: Callable[[], Backbone] | None = None,
    ) -> Corpus:
        """The corpus, read once. With `others`, its other properties are read too; `positions` are a map's.

        The model is asked for only if it bears on the reading, so that a fault in the data is otherwise told first.
        """
        self._positions = self._positions or positions
        if self._corpus is None:
            source, (tables, sentences, function, _) = self.source, self.in_memory
            if backbone and source.text_columns[1:] and not source.answers and embeds(backbone()):
                source = replace(source, text_column=source.text_columns[0], document=source.text_columns[1])
            asked: dict[str, Any] = {"seed": self.seed, "positions": positions}
            if backbone and (source.target or sentences):
                asked |= {"label_sets": takes_label_sets(backbone()), "model_classes": classes_of(backbone())}
            if backbone and self.purpose.is_study:
                asked |= {"study": lambda: self._needs(backbone()), "scans": self.purpose.properties}
            if sentences:
                flags = {name: getattr(source, name) for name in SENTENCE_FLAGS}
                flags["counterfactual"] = function or source.counterfactual
                self._corpus = corpus_from_sentences(**sentences, **flags, **asked)
            else:
                folder = cache_folder(self.settings["cache_dir"])
                self._corpus = load_corpus(
                    source, cache_dir=folder, others=others, tables=tables, function=function, **asked
                )
        return self._corpus

    def _needs(self, backbone: Backbone) -> StudyNeeds:
        purpose, few = self.purpose, self.has_few_answers(backbone)
        pools = purpose.at_head and backbone.objective.pools and backbone.resolved(HEAD).is_head
        needs = few, purpose.refits, purpose.only_patches, purpose.properties, pools
        return StudyNeeds(classes_of(backbone), *needs, matches(backbone, self.source.target is not None))

    def has_few_answers(self, backbone: Backbone) -> bool:
        in_memory = (each for part in self.in_memory.sentences.values() if isinstance(part, list) for each in part)
        chooses = self.source.foil or self.source.answer or self.purpose.judge
        return has_few_answers(backbone, bool(chooses) or any(getattr(x, "is_choice", False) for x in in_memory))

    def _with_counterfactuals(self, backbone: Backbone) -> Corpus:
        corpus, source = self.read(backbone=lambda: backbone), self.source
        draws = self.purpose.is_study and source.counterfactual == AUTO and not corpus.counterfactuals
        if draws and has_few_answers(backbone, corpus.dev[0].is_choice or bool(self.purpose.judge)):
            corpus = from_own_words(corpus, source.score_at)
        gold = next((each.name for each in corpus.held if each.gold), None)
        asked = gold is not None and column_key(gold) in map(column_key, held_names(source.hold))
        return in_pairs(corpus, None if asked else gold) if corpus.counterfactuals else corpus

    def _as_seen_by(self, backbone: Backbone) -> Corpus:
        if (replies := backbone.objective.generates) not in self._prompts:
            corpus, source = self._with_counterfactuals(backbone), self.source
            if not source.chat_template or corpus.dev[0].answers:
                corpus = with_answers_joined(corpus, replies, source.score_at)
            self._prompts[replies] = as_prompts(corpus, source.chat_template, replies, source.label_at)
        return self._prompts[replies]

    def masks(self, backbone: Backbone) -> bool:
        """What `--data.masked` comes to. Where other words are scored, the labelled ones must stay in sight."""
        if self.settings["masked"] != AUTO:
            return bool(self.settings["masked"])
        scores_labelled = self.source.score_at == LABELLED and not self._as_seen_by(backbone).dev[0].is_choice
        return predicts_masks(backbone) and (scores_labelled if self.purpose.masked is None else self.purpose.masked)

    def budget(self, request: Request) -> Budget:
        return Budget.of(self.settings["max_train_tokens"], self.settings["max_eval_tokens"], request)

    def task(self, backbone: Backbone, site: Site, edit_at: str | None = None) -> Task:
        """What this data asks of a model at a site, and in a map at one position. No weights are read."""
        backbone.check(site)
        corpus, settings = self._as_seen_by(backbone), self.settings
        gold = any(sentence.targets is not None for sentence in corpus.dev)
        request = Request(
            self.source.property_name,
            self.masks(backbone),
            settings["label_of"],
            edit_at or self.source.edit_at,
            ALL if corpus.foils_whole else self.source.score_at,
            gold=gold,
            foil=corpus.dev[0].is_choice,
            labels_texts=is_whole_text(corpus.train),
            labels_ends=labels_last_words(corpus.dev),
            labels_items=corpus.labels_items,
            mapped=bool(self._positions),
            at_head=site.is_head,
            keeps_length=self.purpose.keeps_length and bool(edit_at or not self._positions),  # a map edits only there
            spacing=settings["spacing"],
            chat_template=self.source.chat_template,
            awaits_reply=awaits_reply(corpus.dev[0]),
            template_args=self.source.template_args,
            paired=corpus.paired,
            counterfactuals=bool(corpus.dev[0].versions),
            options=max(len(each.answers) for each in (*corpus.train, *corpus.dev)) * bool(corpus.dev[0].answers),
            new_tokens=self.purpose.new_tokens,
            wants_replies=self.purpose.wants_replies,
            judge=self.purpose.judge and self.purpose.judge(),
            stack=backbone.stack_of(site),
            one_label=most(value_of(x) is not None for x in corpus.train[:_TEXTS_LOOKED_AT] if any(x.word_labels())),
            references=self._references(corpus.dev[0]),
            ranks=matches(backbone, gold) and is_ranking(corpus.dev, gold),
        )
        task = task_for(backbone, request)
        # A whole prompt's label belongs to no one token, so it is looked for, and edited, wherever the model writes.
        unplaced = corpus.of_texts and self.source.label_at in (None, LAST) and request.edit_at == LABELLED
        if (
            task.reply_tokens > 1
            and unplaced
            and site.stack != ENCODER
            and not (request.mapped or self.purpose.has_eraser_of_words)
        ):
            return task_for(backbone, replace(request, edit_at=SCORED))
        return task

    def _references(self, sentence: Sentence) -> str:
        if not sentence.references:
            return ""
        return (
            "document" if self.source.query else "answer" if self.source.answer or sentence.written()[1:] else "query"
        )

    def bind(self, backbone: Backbone, site: Site, ranks: Ranks, progress: bool = False) -> StudyData:
        """The sample for a model, drawn once, with the model on this rank's device. Nothing is encoded yet."""
        task = self.task(backbone, site)
        task.check(site)
        backbone.check_ranks(ranks.size)
        if self._bound is None or (self._bound.backbone, self._bound.ranks) != (backbone, ranks):
            self._bound = data = self._draw(task, site, ranks, progress)
            # The results record these too, but they are no news unless they fall short of what the user asked for.
            expected = {f"fewer-{x}-tokens": self.settings[f"max_{x}_tokens"] == "auto" for x in ("train", "eval")}
            expected["unlabelled"] = self.source.substitute is not None
            for note in data.notes if ranks.first else ():
                if not expected.get(note.code):
                    log.warning(note.message)
        backbone.place(ranks.device)
        return self._bound

    def _draw(self, task: Task, site: Site, ranks: Ranks, progress: bool, frame: Sample | None = None) -> StudyData:
        corpus, settings, backbone = self._as_seen_by(task.backbone), self.settings, task.backbone
        if task.request.stack:  # the token that a decoder starts from is read with the weights
            backbone.place(ranks.device)
        how = settings["pieces"], self.budget(task.request), settings["mask_every"]
        sample, notes = take_sample(corpus, task, *how, self.seed, ranks.size, frame)
        cache = VectorCache(cache_folder(settings["cache_dir"]), backbone.place(ranks.device), settings["batch_size"])
        folds = Folds(corpus, self.seed) if corpus.cross_fitted and not frame else None
        data = StudyData(task, corpus, sample, cache, ranks, progress, [*corpus.notes, *notes], folds=folds)
        data = self._scoring(replace(data, most_evaluated=self.budget(task.request).scored))
        if (fitted := len(data.sample(site).train)) < _TOKENS_PER_DIMENSION * (width := backbone.width_at(site)):
            message = (
                f"Directions are fitted on at most {fitted:,} vectors of width {width}, and may fail on new texts."
            )
            data = replace(data, notes=[*data.notes, Note(code="few-tokens-for-width", message=message, count=fitted)])
        unused_frame = corpus.scan and not any(each.frame for each in corpus.scan.properties.values())
        if unused_frame or (self.purpose.only_patches and task.request.counterfactuals and data.has_shift):
            notes = [note for note in data.notes if note.code not in _OF_FITTING]
            data = replace(data, fits=False, folds=None, notes=notes)
        elif folds:
            folds.check(data.sample(site))
        require(
            ranks.agree(f"{data.digest} {backbone.identity} {backbone.precision}"),
            "The ranks read different data or weights, or chose different precisions. Give every node the same files "
            "and the same settings, and unlike devices a --model.precision.",
        )
        return data

    def _scoring(self, data: StudyData) -> StudyData:
        task, settings = data.task, self.settings
        if task.request.scores_apart():
            scoring = Scoring(task, data.corpus, data.drawn, settings["pieces"], data.ranks, data.cache, data.progress)
            apart, notes = scoring.sample(data.most_evaluated)
            moves = task.request.fits_where_edited() and not self.purpose.has_eraser_of_words
            if moves and (sample := scoring.at_edited_positions()):
                data = replace(data, drawn=sample, fitted_at=task.request.edit_at)
            data = replace(data, apart=apart, notes=[*data.notes, *(note for note in notes if note not in data.notes)])
        require(
            len(data.scored.dev),
            "No evaluation text has a gold answer. Check --data.target."
            if task.request.gold
            else f"No evaluation word at {task.request.score_at} can be scored. Check --data.score_at.",
        )
        return data

    def of_property(self, name: str, corpus: Corpus, site: Site, frame: Sample | None = None) -> StudyData:
        """For a scan, the data of one property's `corpus`, with the bound data's model and cache.

        Given a `frame`, it has no training sample of its own, unless it has counterfactuals.
        """
        settings: dict[str, Any] = self.settings | {"property": name}
        bound, own = self.bound, AmnesicDataModule(**settings)
        own._corpus, own.purpose = corpus, self.purpose._replace(properties=())
        task = own.task(bound.backbone, site)
        task.check(site)
        task.splitter = bound.task.splitter  # it has tokenised these texts
        frame = None if task.request.counterfactuals else frame
        return replace(own._draw(task, site, bound.ranks, bound.progress, frame), cache=bound.cache)

    def by_position(self, site: Site) -> list[StudyData]:
        """The bound data or, in a map, the same sentences under edits at each position."""
        if not self._by_position:
            tasks = (self.task(self.bound.backbone, site, position) for position in self._positions or ())
            self._by_position = [self._scoring(replace(self.bound, task=task)) for task in tasks]
        return self._by_position or [self.bound]

    @property
    def bound(self) -> StudyData:
        """What `bind` last returned."""
        if self._bound is None:
            raise AmnesicError("The data has not met a model yet. Give both to a Trainer.")
        return self._bound

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        module: Any = self.trainer.lightning_module
        self.read(backbone=lambda: module.backbone)
        data = self.bind(module.backbone, module.site, ranks_of(self.trainer), shows_progress(self.trainer))
        data.check_reach(module.site)

    def fit_data(self, site: Site) -> FitData:
        """The property's own rows at `site`, encoded."""
        self.bound.encode([site])
        return self.bound.fit_data(self.bound.sample(site), site)

    @property
    def _live(self) -> bool:
        """Whether batches must go through the model, as they must to be edited at an inner layer."""
        assert self.trainer is not None, "a data loader needs the Trainer's module"
        return self.trainer.lightning_module.site != HEAD

    def train_dataloader(self) -> TrainingBatches:
        def seed() -> int:
            return (global_seed() + 7919 * (1 + (self.trainer.current_epoch if self.trainer else 0))) % 2**32

        data, size = self.bound, self.settings["train_batch_size"]
        require(len(data.scored.train), _NOTHING_TO_TRAIN_ON)
        return TrainingBatches(data.scored.train, data.cache, data.ranks, self._live, size, seed)

    def val_dataloader(self) -> EvaluationBatches:
        """The held-out part of the training sample, never the tokens that are reported on."""
        require(len(self.bound.scored.heldout) or not self.bound.apart, _NOTHING_TO_TRAIN_ON)
        return self.bound.batches(self.bound.scored.heldout, self._live)

    def test_dataloader(self) -> EvaluationBatches:
        return self.bound.batches(self.bound.scored.dev, self._live)

    def predict_dataloader(self) -> EvaluationBatches:
        return self.test_dataloader()


class EraserData(pl.LightningDataModule):
    """For a `fit` with no epochs, whose whole work is the erasure callback's, on any `fit_data`."""

    def __init__(self, bound: StudyData, fit_data: FitData) -> None:
        super().__init__()
        self.bound, self._fit_data = bound, fit_data

    def fit_data(self, site: Site) -> FitData:
        return self._fit_data
