"""What every study shares: its model, data, folder, Trainers and loggers, from the first check to the last file."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger
from xxhash import xxh3_64_hexdigest

from lightning_amnesic.callbacks.erasure import ErasureCallback
from lightning_amnesic.callbacks.tracking import SafeWandbLogger, log_result, resolve_loggers
from lightning_amnesic.encoding.backbone import Backbone
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.erasure.fitting import Fit
from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.modules.amnesic import AmnesicModule
from lightning_amnesic.modules.context import global_seed, shows_progress
from lightning_amnesic.modules.data import AmnesicDataModule
from lightning_amnesic.nested import flattened
from lightning_amnesic.reporting import write_report
from lightning_amnesic.results import Note, Result, Site, TokenCounts, parse_result
from lightning_amnesic.studies import provenance
from lightning_amnesic.studies.folder import Folder, new_folder
from lightning_amnesic.studies.trainers import Trainers

log = logging.getLogger(__name__)
R = TypeVar("R", bound=Result)

# Settings that say where things are. They are kept out of results, which get published.
_LOCATIONS = ("out", "data.root", "data.cache_dir")
# Settings that may change when a study is resumed. The data and the weights are compared by their digests.
_FREE = (*_LOCATIONS, "figures", "data.batch_size", "data.train", "data.dev", "model.backbone", "model.precision")
_TRAINER_SETTINGS_THAT_MATTER = (
    "max_epochs min_epochs max_steps min_steps limit_train_batches limit_val_batches val_check_interval "
    "check_val_every_n_epoch accumulate_grad_batches gradient_clip_val gradient_clip_algorithm"
)


@dataclass
class Session:
    """`config` is the study's nested settings, under the names that its flags have."""

    command: str
    module: AmnesicModule
    data: AmnesicDataModule
    eraser: ErasureCallback
    trainers: Trainers
    config: dict[str, Any]
    config_text: str
    out: Path | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    loggers: list[Logger] = field(default_factory=list)

    @cached_property
    def backbone(self) -> Backbone:
        self.module.trainer = self.trainers(self.command)  # its precision decides the backbone's
        return self.module.backbone

    @contextmanager
    def opened(self, sites: Sequence[Site]) -> Iterator[None]:
        """Check everything that can be checked, then start the ranks, load the model and take the folder."""
        self.data.read()
        for site in sites:
            self.data.check(self.backbone, site)
        ranks = self.trainers.start()
        self.data.bind(self.backbone, sites[0], ranks)
        self.data.progress = ranks.first and shows_progress(self.module.trainer)
        self.out = self.out or Path(ranks.from_first(lambda: bytes(new_folder(self.command))).decode())
        self.folder, self.trainers.root = Folder(self.out, ranks), self.out
        succeeded = False
        try:
            self.folder.claim(self._identity())
            if not self.folder.has("config.yaml"):
                self.folder.write("config.yaml", self.config_text)
            with suppress(ValueError):  # a resumed study adds to the time of its finished steps
                self.seconds = json.loads(self.folder.read("steps/seconds.json"))
            yield
            succeeded = True
        finally:
            for logger in self.loggers:
                if isinstance(logger, SafeWandbLogger):
                    logger.finish(succeeded)
            self.folder.release()

    def start_logging(self) -> None:
        self.loggers = resolve_loggers(self.trainers.arguments().get("logger"), self.folder.path)
        for logger in self.loggers:
            logger.log_hyperparams(self._published())

    def _published(self) -> dict[str, Any]:
        flat = flattened(self.config)
        matter = {f"trainer.{name}" for name in _TRAINER_SETTINGS_THAT_MATTER.split()}
        return {k: v for k, v in flat.items() if k not in _LOCATIONS and (k in matter or not k.startswith("trainer."))}

    def _identity(self) -> dict[str, Any]:
        backbone, checkpoint = self.module.backbone, self.config.get("ckpt_path")
        return {
            "the command": self.command,
            **{key: value for key, value in self._published().items() if key not in _FREE},
            "eraser.probe_options": self.eraser.method.probe_options,
            "the precision": backbone.precision_on(self.data.ranks.device),
            "the model's digest": backbone.identity,
            "the data's digest": self.data.digest(),
            "the given eraser's digest": self.eraser.saved and xxh3_64_hexdigest(self.eraser.saved.to_bytes()),
            "the checkpoint's digest": checkpoint and xxh3_64_hexdigest(Path(checkpoint).read_bytes()),
        }

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - start, 2)
        self.folder.write("steps/seconds.json", json.dumps(self.seconds))

    def note(self, code: str, message: str, count: int = 1) -> None:
        self.notes.append(Note(code=code, message=message, count=count))
        if self.data.ranks.first:
            log.warning(message)

    def test(self, title: str, module: pl.LightningModule, batches: Any) -> None:
        self.trainers(title).test(module, batches, verbose=False)

    def fitted(self, name: str, work: Callable[[], tuple[Eraser, Fit]]) -> tuple[Eraser, Fit]:
        """The eraser stored under `name`, after fitting it if it is missing or damaged."""
        file, story = f"{name}.safetensors", f"steps/{Path(name).name}-fit.json"
        try:
            return Eraser.from_bytes(self.folder.read(file)), Fit.model_validate_json(self.folder.read(story))
        except ValueError:
            if self.folder.has(story):  # it was finished once, and a new fit may differ from what was scored
                self.folder.forget_scores()
        with self.timed("erasure"):
            eraser, fit = work()
        self.folder.write(file, eraser.to_bytes())
        self.folder.write(story, fit.model_dump_json())
        return eraser, fit

    def about(self, site: Site) -> dict[str, Any]:
        """The fields that every result has."""
        data, backbone = self.data, self.module.backbone
        sample, corpus = data.sample(site), data.read()
        scored = data.scored(sample.dev)
        if data.cache.rebuilt:
            self.note("cache-rebuilt", "Damaged cache shards were encoded again.", data.cache.rebuilt)
        classifier = backbone.task.endswith("classification")
        return {
            "property": data.source.property,
            "masked": data.masked,
            "backbone": backbone.name,
            "task": backbone.task,
            "scored_on": "words" if not classifier else "gold labels" if data.has_gold else "agreement",
            "corpus": corpus.name,
            "demonstration": corpus.demonstration,
            "tokens": TokenCounts(
                train=len(sample.train) + len(sample.heldout),
                heldout=len(sample.heldout),
                eval=len(scored),
                eval_sentences=len(set(scored.tokens.sentences.tolist())),
            ),
            "precision": backbone.precision_on(data.ranks.device),
            "seed": global_seed(),
            "notes": [*data.notes, *self.notes],
            "settings": self._published(),
            "versions": provenance.versions(),
            "hardware": provenance.hardware(data.ranks),
            "seconds": self.seconds,
        }

    def conclude(self, work: Callable[[], R], figures: Sequence[str]) -> R:
        """The folder's finished result, or else `work`'s, stored, drawn and logged."""
        result: Any = None
        if stored := self.folder.read("results.json"):
            try:
                result = parse_result(stored, self.folder.path / "results.json")
            except AmnesicError as error:
                raise AmnesicError(f"{error} To rebuild it from the finished steps, delete that file.") from error
            if self.folder.has("steps/done"):
                if self.data.ranks.first:
                    log.info("%s is finished with these settings.", self.folder.path)
                    if not all(any(self.folder.path.glob(f"figures/*.{kind}")) for kind in figures):
                        write_report(result, self.folder.path, figures)
                return result
        self.start_logging()
        result = result or work()
        if self.data.ranks.first:
            result.save(self.folder.path / "results.json")
            log_result(self.loggers, result, write_report(result, self.folder.path, figures), self.folder.path)
        self.folder.write("steps/done", "")
        return result
