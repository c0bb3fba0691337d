"""The LightningModule of an experiment: a frozen backbone, a frozen projection, and an optional concat head."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric

from lightning_amnesic.edits.concepts import Concept
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.edits.fitting import Fit
from lightning_amnesic.edits.projection import Projection
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.lightning.batches import Batch
from lightning_amnesic.lightning.checkpoints import CheckpointState, Progress
from lightning_amnesic.lightning.context import global_seed, trainer_of
from lightning_amnesic.lightning.evaluation import ScoringModule
from lightning_amnesic.lightning.heads import ConcatHead
from lightning_amnesic.lightning.interventions import Intervention, head_vectors
from lightning_amnesic.lightning.metrics import Accuracies
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.backbone import Backbone, Precision
from lightning_amnesic.models.engines.kernels import row_chunks
from lightning_amnesic.models.loading.pretrained import ModelSpec, name_of
from lightning_amnesic.models.sites import HEAD, Site
from lightning_amnesic.runtime.ranks import gather_states
from lightning_amnesic.stats.measures import ACCURACY

# The command line reads these annotations, and can give only a name.
if TYPE_CHECKING:
    NameOrObject = Any
else:
    NameOrObject = str

HELDOUT_KEYS = ("heldout/loss", "heldout/accuracy")

# A batch is a slice of a cached shard, so Lightning's own estimate of its size would mean nothing.
_LOGGED: dict[str, Any] = {"batch_size": 1, "sync_dist": True}
_MIXED = {"bf16-mixed": "bfloat16", "16-mixed": "float16"}


def check_eraser(eraser: Eraser, backbone: Backbone, site: Site) -> None:
    if eraser.origin is not None:
        eraser.origin.check(backbone.digest(site), site, backbone.name)
    width = backbone.width_at(site)
    require(eraser.width == width, f"The eraser is {eraser.width} wide, not {width}. Fit another.")


class AmnesicModule(ScoringModule):
    """The model.

    Args:
        backbone: A pretrained model's hub name or folder. In Python, also the model itself.
        revision: Its branch, tag or commit on the hub, such as a training step.
        layer: Where to erase: `head` (the output head's input), a layer from 0 (the embeddings) up, or a part of the
            block that reads a layer, such as 9.mlp, 9.attention, or 9.attention.6 for one attention head. An
            encoder-decoder has encoder.3, decoder.3.mlp and so on.
        precision: The backbone's arithmetic. `auto` is bfloat16 for a BERT-like model on hardware that has it
            natively, and otherwise float32.
        head: The selectivity head: `mix` maps the vector and the label's embedding back to the model's width, `wide`
            gives the decoder new columns, and `none` leaves nothing to fine-tune.
        withhold_label: Fine-tune the head without telling it the label.
        learning_rate: Adam's rate for the head.
        patience: Fine-tuning stops after this many epochs in a row without a gain in held-out loss.
        min_gain: The least fall in held-out loss, in nats, that counts as a gain.
        tokenizer: The tokenizer's hub name or folder, if the model's has none. In Python, also the tokenizer itself.
        adapter: A PEFT adapter's hub name or folder, to put on the backbone.
        allow_pickle: Load `.bin` weights, through torch's `weights_only`, where there are no safetensors.
        task: What the checkpoint is for, if it does not say: masked-lm, causal-lm, seq2seq, sequence-classification,
            token-classification, span or similarity.
        prompts: What an embedding model puts before each text, such as `{query: "query: ", document: "passage: "}`.
        device_map: Spread the model over GPUs, memory and disk, as transformers does: `auto`, or a place for each
            module.
        max_memory: The most that an automatic device map may put in each place, such as `{0: 20GiB, cpu: 60GiB}`.
    """

    def __init__(
        self,
        backbone: NameOrObject = "google-bert/bert-base-uncased",
        revision: str | None = None,
        layer: int | str = "head",
        precision: Precision = "auto",
        head: Literal["mix", "wide", "none"] = "mix",
        withhold_label: bool = False,
        learning_rate: float = 1e-3,
        patience: int = 1,
        min_gain: float = 0.005,
        tokenizer: NameOrObject | None = None,
        adapter: str | None = None,
        allow_pickle: bool = False,
        task: str | None = None,
        prompts: dict[str, str] | None = None,
        device_map: dict[str, int | str] | str | None = None,
        max_memory: dict[Any, int | str] | None = None,
    ) -> None:
        super().__init__()
        how = allow_pickle, task, prompts, device_map, max_memory
        self.given = ModelSpec(backbone, revision, tokenizer, adapter and str(adapter), *how)
        require(device_map or not max_memory, "--model.max_memory bounds a device map. Add --model.device_map auto.")
        # Hyper-parameters go into checkpoints, and so are names.
        backbone, tokenizer, adapter = (
            None if each is None else name_of(each) for each in (backbone, tokenizer, adapter)
        )
        self.asked_site = Site.parse(layer)
        layer = self.asked_site.name
        self.save_hyperparameters(logger=False)
        require(head in ("mix", "wide", "none"), f"--model.head is {head!r}. Give mix, wide or none.")
        require(precision in ("auto", "float32", "bfloat16", "float16"), f"Unknown precision {precision!r}. Try auto.")
        require(
            head != "wide" or self.asked_site.is_head,
            "The wide head replaces the decoder. Use --model.head mix at a layer.",
        )
        require(learning_rate > 0 and patience > 0, "--model.learning_rate and --model.patience must be above 0.")
        self.strict_loading = False  # `on_load_checkpoint` checks the weights, and can name the remedy
        self.frozen: Backbone | None = None
        self.projection: Projection | None = None
        self.fitted: Fit | None = None
        self.eraser_settings: dict[str, Any] = {}
        self.concat: ConcatHead | None = None
        self.concept: Concept | None = None
        self.progress = Progress()
        self.heldout_loss = MeanMetric(nan_strategy="disable", dist_sync_fn=gather_states)
        if head == "none":
            self.unused = nn.Parameter(torch.zeros(1))  # DDP refuses a module with nothing to train

    def backbone_under(self, trainer: pl.Trainer | None) -> Backbone:
        """The backbone, made once. A Trainer's mixed precision decides its own, if that is `auto`."""
        if self.frozen is None:
            precision = self.hparams["precision"]
            if precision == "auto" and trainer is not None:
                precision = _MIXED.get(trainer.precision, "auto")
            self.frozen = Backbone(self.given, precision)
        return self.frozen

    @property
    def backbone(self) -> Backbone:
        return self.backbone_under(trainer_of(self))

    @cached_property
    def site(self) -> Site:
        """What `layer` comes to in this model."""
        return self.backbone.resolved(self.asked_site)

    @property
    def data(self) -> StudyData:
        datamodule = getattr(self.trainer, "datamodule", None)
        require(hasattr(datamodule, "bound"), "AmnesicModule needs its data. Pass datamodule=AmnesicDataModule(...).")
        return datamodule.bound  # type: ignore[union-attr]

    @property
    def eraser(self) -> Eraser | None:
        """The eraser in the frozen projection, once one is fitted or loaded."""
        return None if self.projection is None else self.projection.eraser

    def set_eraser(self, eraser: Eraser) -> None:
        """Put an eraser into the projection. One that was fitted on another model or site is refused."""
        check_eraser(eraser, self.backbone.load(), self.site)
        self.projection = Projection(eraser)

    def variant(self, **changes: Any) -> "AmnesicModule":
        """A module with other settings and no eraser, on the same loaded backbone."""
        module = type(self)(**{**self.hparams, **changes})
        module.frozen = self.backbone
        return module

    def setup(self, stage: str) -> None:
        self._build(self.data.training_concept)

    def _build(self, concept: Concept) -> None:
        require(
            self.concept in (None, concept),
            "The checkpoint and the training data have different labels. Use the data it was fitted on.",
        )
        self.concept = concept
        if self.concat is None and self.hparams["head"] != "none":
            kind, withheld = self.hparams["head"], self.hparams["withhold_label"]
            with torch.inference_mode(False):
                self.concat = ConcatHead(kind, self.backbone, self.site, concept, withheld, global_seed())

    def _erasing(self) -> Intervention:
        if self.projection is None:
            raise AmnesicError("The module has no eraser. Give the Trainer an INLPCallback, or call set_eraser.")
        return Intervention({self.site: self.projection})

    def _restoring(self) -> Intervention:
        if self.projection is None or self.concat is None:
            return self._erasing()
        return Intervention.restoring(self.site, self.projection, self.concat)

    def interventions(self) -> dict[str, Intervention]:
        """Erasure, and erasure followed by the head once that is trained."""
        name = "selectivity_withheld" if self.hparams["withhold_label"] else "selectivity"
        return {"amnesic": self._erasing(), **({name: self._restoring()} if self.progress.best else {})}

    def forward(self, batch: Batch) -> Tensor:
        """Logits [n, outputs] after erasure, and after the head once that is trained."""
        *_, intervention = self.interventions().values()
        backbone = self.backbone.place(self.device)
        with self.full_precision():
            _, vectors = head_vectors(backbone, batch, [intervention])
            return intervention.outputs(backbone.readout, vectors, batch.context).logits

    def site_vectors(self, batch: Batch) -> Tensor:
        """The unerased vectors [n, width] of a batch's tokens at the module's site, for a callback to look at.

        Where a whole text is scored from an inner site, there is a row for each of its pieces.
        """
        if batch.passes is None:
            return (
                torch.zeros(0, self.backbone.width_at(self.site), device=self.device)
                if batch.vectors is None
                else batch.vectors.float()
            )
        with torch.no_grad():
            vectors = self.backbone.run(batch.passes, [self.site])[self.site]
        aligned = self.site.is_head or torch.equal(batch.passes.read, batch.passes.outputs)
        return vectors[batch.rows] if aligned else vectors

    def configure_optimizers(self) -> torch.optim.Optimizer:
        rate = self.hparams["learning_rate"]
        return torch.optim.Adam([self.unused] if self.concat is None else self.concat.parameter_groups(rate), rate)

    def on_fit_start(self) -> None:
        self._stop_if_converged()

    @property
    def converged(self) -> bool:
        return self.progress.stale >= self.hparams["patience"]

    def _stop_if_converged(self) -> None:
        if self.concat is None or self.converged:
            self.trainer.should_stop = True

    def training_step(self, batch: Batch, _index: int) -> Tensor:
        if batch.empty or self.concat is None:
            return torch.stack([weight.sum() for weight in self.parameters() if weight.requires_grad]).sum() * 0
        task, backbone, intervention = self.data.task, self.backbone, self._restoring()
        with self.full_precision():
            with torch.no_grad():
                targets = task.resolve(batch.targets, lambda: backbone.readout(next(head_vectors(backbone, batch, []))))
            if batch.passes is None:
                vectors = self.site_vectors(batch)
            else:
                vectors = backbone.run(batch.passes, edits=intervention.inner)[HEAD][batch.rows]
            vectors = intervention.at_head(vectors, batch.context)
            if intervention.decoder is None:
                outputs = backbone.readout.for_training(vectors)
            else:
                outputs = intervention.outputs(backbone.readout, vectors, batch.context)
            return task.loss(outputs, targets) * batch.weight

    def on_validation_epoch_start(self) -> None:
        split = self.trainer.val_dataloaders.split  # type: ignore[union-attr]
        accuracy = self.data.task.measures[ACCURACY.name]
        self.heldout_accuracy = Accuracies(accuracy, split, 1, whole=False).to(self.device)

    def validation_step(self, batch: Batch, _index: int) -> None:
        losses = torch.zeros(len(batch.places), device=self.device)
        hits = torch.zeros(len(losses), self.heldout_accuracy.accuracy.columns, device=self.device)
        if not batch.empty:
            task, readout = self.data.task, self.backbone.readout
            intervention = (
                self._restoring() if self.trainer.state.fn == "fit" or self.progress.best else self._erasing()
            )
            with self.full_precision():
                unerased, vectors = head_vectors(self.backbone, batch, [intervention])
                targets = task.resolve(batch.targets, lambda: readout(unerased))
                for rows in row_chunks(len(targets), readout.size, self.device):
                    outputs = intervention.outputs(readout, vectors[rows], batch.context[rows])
                    losses[rows] = task.loss(outputs, targets[rows]) / len(targets[rows])
                    hits[rows] = task.measures[ACCURACY.name].at_rows(outputs, readout(unerased[rows]), targets[rows])
        self.heldout_loss.update(losses)
        self.heldout_accuracy.update(batch.places, hits[None])

    def on_validation_epoch_end(self) -> None:
        loss, accuracy = float(self.heldout_loss.compute()), float(self.heldout_accuracy.compute()[0])
        del self.heldout_accuracy
        with torch.inference_mode(False):  # or a `fit` after a `validate` could not add to the new sums
            self.heldout_loss.reset()
        require(math.isfinite(loss), "The held-out loss is not finite. Lower --model.learning_rate.")
        self.log_dict(dict(zip(HELDOUT_KEYS, (loss, accuracy), strict=True)), **_LOGGED)
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking and self.concat is not None:
            self.progress.record(loss, self.concat, self.hparams["min_gain"])
            self._stop_if_converged()

    def on_fit_end(self) -> None:
        if self.concat is not None:
            require(
                self.progress.best or not self.trainer.global_step,
                "Fine-tuning ended before any validation, so it has no best weights. Let it validate once.",
            )
            if self.progress.best:
                self.concat.load_state_dict(self.progress.best)

    def on_test_epoch_start(self) -> None:
        self.start_scoring(self.data.task, self.tested, self.interventions())

    def on_test_epoch_end(self) -> None:
        task, figures = self.data.task, dict[str, Any]()
        units = len(task.units(self.tested))
        for condition, tally in self.finish_scoring().items():
            means = {name: sums.sum() / units for name, sums in tally.by_sentence.items()}
            for name, measure in task.measures.items():
                if measure.shown:
                    figures[f"{condition}/{name}"] = measure.of_means(means) if measure.of_means else means[name]
        self.log_dict({**figures, "tokens/eval": float(units)}, **_LOGGED)

    def on_predict_epoch_start(self) -> None:
        split = self.trainer.predict_dataloaders.split  # type: ignore[union-attr]
        self.start_scoring(self.data.task, split, {"amnesic": self._erasing()}, ["amnesic"])

    def predict_step(self, batch: Batch, _index: int) -> dict[str, Tensor]:
        """The tokens' `places` in the evaluation split, and the outputs predicted `before` and `after` erasure.

        In a choice, those two are the tokens' parts of their item's margin, or of each of its answers' scores.
        """
        self._predicted = self.score(batch)
        values, prediction = self._predicted.predictions.squeeze(2), self.data.task.prediction
        before, after = values if prediction and prediction.of_sums else values.long()
        return {"places": batch.places, "before": before, "after": after}

    def on_predict_batch_end(self, _outputs: Any, batch: Batch, _index: int, _loader: int = 0) -> None:
        self.tally(batch, self._predicted)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.concept is not None, "a module is set up before it is saved"
        data = getattr(getattr(self.trainer, "datamodule", None), "settings", {})
        settings = {"model": dict(self.hparams), "data": data, "eraser": self.eraser_settings}
        state = CheckpointState(self.eraser, self.fitted, self.concept, settings, global_seed(), self.progress)
        state.add_to(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = CheckpointState.of(checkpoint)
        for name in ("head", "withhold_label"):
            theirs = stored.settings["model"][name]
            require(theirs == self.hparams[name], f"The checkpoint has --model.{name} {theirs}. Use the same.")
        if stored.eraser is not None:
            self.set_eraser(stored.eraser)
        self._build(stored.concept)
        self.fitted, self.eraser_settings, self.progress = stored.fitted, stored.settings["eraser"], stored.progress
        if self.concat is not None:
            missing = {f"concat.{name}" for name in self.concat.state_dict()} - checkpoint["state_dict"].keys()
            require(not missing, "The checkpoint lacks the head's weights. Fit it again.")
            if (trainer := trainer_of(self)) is None or trainer.state.fn != "fit":
                # Training goes on from the latest weights, and everything else uses the best.
                checkpoint["state_dict"].update({f"concat.{k}": v for k, v in self.progress.best.items()})
