"""A study as it was asked for, and what its folder and its result record of that."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from lightning_amnesic.data import Corpus
from lightning_amnesic.data.positions import ALL
from lightning_amnesic.lightning.callbacks.erasure import ErasureCallback
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.datamodule import AmnesicDataModule
from lightning_amnesic.lightning.metrics import sentence_sizes
from lightning_amnesic.lightning.module import AmnesicModule
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.lightning.trainers import Trainers
from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.tokenising import chat
from lightning_amnesic.runtime import provenance
from lightning_amnesic.stored.results import Note, Site, Study, TokenCounts
from lightning_amnesic.stored.settings import flattened
from lightning_amnesic.tasks.sampling import token_budget

# Settings that say where things are. They are kept out of results, which get published.
_LOCATIONS = ("out", "data.root", "data.cache_dir")
# Settings that may change when a study is resumed. The data and the weights are compared by their digests.
_FREE = (
    *_LOCATIONS,
    "figures",
    "data.batch_size",
    "data.train",
    "data.dev",
    "data.labels",
    "data.dev_labels",
    "model.backbone",
    "model.precision",
    "model.tokenizer",
    "model.adapter",
    "model.allow_pickle",
)
_TRAINER_SETTINGS_THAT_MATTER = (
    "max_epochs min_epochs max_steps min_steps limit_train_batches limit_val_batches val_check_interval "
    "check_val_every_n_epoch accumulate_grad_batches gradient_clip_val gradient_clip_algorithm"
)

OF_A_SEED = ("seed_everything", "the data's digest", "the digest of --data.by")
"""The parts of an identity in which two seeds of one study differ."""

BEFORE: dict[str, Any] = {
    "data.edit_at": ALL,
    "interventions": [],
    "data.hold": [],
    "data.group": None,
    "data.by": None,
    "eraser.stop": "majority",
    "data.spacing": "words",
    "masking for --data.score_at alone": False,
}
"""What a folder means by a setting that its release did not have."""


def _labels_digest(corpus: Corpus) -> str:
    """It does not depend on the order of the sentences, and so not on how a seed splits them."""
    sentences = (*corpus.train, *corpus.dev)
    return f"{sum(xxh3_64_intdigest(json.dumps([x.words, x.labels]).encode()) for x in sentences) % 2**64:016x}"


def _edited(data: StudyData, inner: bool) -> str:
    """`edit_at` by what it comes to, so that two values which edit the same places are one setting."""
    if inner and data.task.edits_masks:
        return "masks"
    if data.task.edits_masks is False and any((each.edit & each.score).any() for each in data.scored_windows):
        return "unmasked words"
    return ALL if not data.apart and (data.all_labelled or not inner) else data.task.request.edit_at


@dataclass(frozen=True)
class Plan:
    """`config` is the study's nested settings, under the names that its flags have."""

    command: str
    module: AmnesicModule
    datamodule: AmnesicDataModule
    callback: ErasureCallback
    trainers: Trainers
    config: dict[str, Any]
    out: Path | None = None
    one_of_seeds: bool = False

    @cached_property
    def backbone(self) -> Backbone:
        return self.module.backbone_under(self.trainers(self.command))

    def read(self, others: bool = False, positions: Sequence[str] | None = None) -> Corpus:
        return self.datamodule.read(others, positions, lambda: self.backbone)

    @property
    def fits(self) -> bool:
        """Whether an eraser is to be fitted or loaded. A checkpoint holds its own."""
        return not self.config.get("ckpt_path")

    @property
    def balances(self) -> bool:
        """Whether `labels` fits on a balanced part of the sample."""
        balance = self.config.get("balance")
        return balance == "always" or bool(balance and self.callback.fitter.needs_balance)

    @property
    def config_text(self) -> str:
        return yaml.safe_dump(json.loads(json.dumps(self.config, default=str)), sort_keys=False, allow_unicode=True)

    @property
    def published(self) -> dict[str, Any]:
        """The settings that bear on the result, by flag."""
        flat = flattened(self.config)
        matter = {f"trainer.{name}" for name in _TRAINER_SETTINGS_THAT_MATTER.split()}
        return {k: v for k, v in flat.items() if k not in _LOCATIONS and (k in matter or not k.startswith("trainer."))}

    @property
    def _saved_digest(self) -> str | None:
        return xxh3_64_hexdigest(self.callback.saved.to_bytes()) if self.callback.saved else None

    def identity(self, data: StudyData, sites: Sequence[Site]) -> dict[str, Any]:
        """What must be the same for a folder's finished steps to count."""
        callback, checkpoint = self.callback, self.config.get("ckpt_path")
        masked, foil = data.task.request.masked, data.task.request.foil
        inner = any(site != "head" for site in sites) or "scrub" in self.config.get("interventions", ())
        return {
            "the command": self.command,
            **{key: value for key, value in self.published.items() if key not in _FREE},
            "data.edit_at": _edited(data, inner),
            "data.max_train_tokens": token_budget(self.datamodule.settings["max_train_tokens"]),
            "masking for --data.score_at alone": data.task.scoring_mask is not None and not (masked or foil),
            **({"balance": self.balances} if "balance" in self.config else {}),
            "data.hold": [each.name for each in data.corpus.held],
            "data.spacing": data.task.splitter.spacing,
            "eraser.stop": callback.fitter.stop,
            "eraser.probe_options": callback.method.probe_options,
            "the task": data.task.name,
            "the precision": data.backbone.precision,
            "the model's digest": data.backbone.identity,
            "the data's digest": "".join(row.digest for row in self.datamodule.rows()),
            "the digest of the data's columns": data.corpus.digest,
            "the digest of --data.by": xxh3_64_hexdigest(json.dumps(data.corpus.by).encode()),
            "the digest of the eraser's code and arguments": callback.fitter.source_digest if self.fits else None,
            "the given eraser's digest": self._saved_digest,
            "the checkpoint's digest": checkpoint and xxh3_64_hexdigest(Path(checkpoint).read_bytes()),
        }

    def record(self, data: StudyData, site: Site, seconds: dict[str, float], notes: Sequence[Note]) -> Study:
        """The fields that every result has. `notes` join the data's own."""
        sample, scored, task = data.sample(site), data.units, data.task
        source, message = data.backbone.source, "Damaged cache shards were encoded again."
        rebuilt = [Note(code="cache-rebuilt", message=message, count=data.cache.rebuilt)] if data.cache.rebuilt else []
        dated = task.request.chat_template and chat.prints_date(data.backbone.tokenizer)
        return Study(
            property=task.request.property,
            masked=task.request.masked,
            backbone=data.backbone.name,
            commit=source.commit,
            adapter=source.adapter.name if source.adapter else None,
            adapter_commit=source.adapter.commit if source.adapter else None,
            spacing=task.splitter.spacing,
            template_date=str(chat.DATE) if dated else None,
            task=task.name,
            terms=task.terms,
            scored_on=task.scored_on,
            corpus=data.corpus.name,
            data_digest=data.corpus.digest,
            labels_digest=_labels_digest(self.read()),
            model_digest=data.backbone.identity,
            eraser_digest=self._saved_digest or (self.callback.fitter.source_digest if self.fits else None),
            demonstration=data.corpus.demonstration,
            tokens=TokenCounts(
                train=len(sample.train) + len(sample.heldout),
                heldout=len(sample.heldout),
                eval=len(scored),
                eval_sentences=len(sentence_sizes(scored)),
            ),
            precision=data.backbone.precision,
            seed=global_seed(),
            notes=[*data.notes, *notes, *rebuilt],
            settings=self.published,
            versions=provenance.versions(),
            hardware=provenance.hardware(data.ranks),
            seconds=seconds,
        )
