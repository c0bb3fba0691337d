"""The LightningModule of an experiment: a frozen backbone, a frozen projection, and an optional concat head."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import MeanMetric

from lightning_amnesic.encoding.backbone import Backbone, Precision
from lightning_amnesic.encoding.windows import AGREEMENT
from lightning_amnesic.erasure.eraser import Eraser
from lightning_amnesic.erasure.fitting import Fit
from lightning_amnesic.errors import AmnesicError, require
from lightning_amnesic.kernels import argmax, row_chunks
from lightning_amnesic.modules.batches import Batch
from lightning_amnesic.modules.checkpoints import KEY, Progress, Stored
from lightning_amnesic.modules.conditions import Comparison, Intervention, head_vectors, resolved
from lightning_amnesic.modules.context import global_seed
from lightning_amnesic.modules.evaluation import LOGGED, Scoring
from lightning_amnesic.modules.layers import ConcatHead, FrozenProjection, frozen_decoder_loss
from lightning_amnesic.results import Site

_MIXED = {"bf16-mixed": "bfloat16", "16-mixed": "float16"}


class AmnesicModule(Scoring):
    """The model.

    Args:
        backbone: A pretrained model's hub name or folder.
        revision: Its branch or commit on the hub.
        layer: Where to erase: `head` (the decoder's input), or a layer from 0 (the embeddings) up.
        precision: The backbone's arithmetic. `auto` is bfloat16 for a BERT-like model on hardware that has it
            natively, and otherwise float32.
        head: The selectivity head: `mix` maps the vector and the label's embedding back to the model's width, `wide`
            gives the decoder new columns, and `none` leaves nothing to fine-tune.
        withhold_label: Fine-tune the head without telling it the label.
        learning_rate: Adam's rate for the head.
        patience: Fine-tuning stops after this many epochs in a row without a gain in held-out loss.
        min_gain: The least fall in held-out loss, in nats, that counts as a gain.
    """

    def __init__(
        self,
        backbone: str = "google-bert/bert-base-uncased",
        revision: str | None = None,
        layer: int | Literal["head"] = "head",
        precision: Precision = "auto",
        head: Literal["mix", "wide", "none"] = "mix",
        withhold_label: bool = False,
        learning_rate: float = 1e-3,
        patience: int = 1,
        min_gain: float = 0.005,
    ) -> None:
        super().__init__()
        backbone = str(backbone)
        self.save_hyperparameters(logger=False)
        require(layer == "head" or isinstance(layer, int), f"--model.layer is {layer!r}. Give head or a number.")
        require(head in ("mix", "wide", "none"), f"--model.head is {head!r}. Give mix, wide or none.")
        require(precision in ("auto", "float32", "bfloat16", "float16"), f"Unknown precision {precision!r}. Try auto.")
        require(
            head != "wide" or layer == "head", "The wide head replaces the decoder. Use --model.head mix at a layer."
        )
        require(learning_rate > 0 and patience > 0, "--model.learning_rate and --model.patience must be above 0.")
        self.site: Site = layer
        self.strict_loading = False  # checkpoints leave the backbone out; `on_load_checkpoint` checks the rest
        self.frozen: Backbone | None = None
        self.projection: FrozenProjection | None = None
        self.fitted: Fit | None = None
        self.eraser_settings: dict[str, Any] = {}
        self.concat: ConcatHead | None = None
        self.classes: list[str] = []
        self.progress = Progress()
        # A study fine-tunes several heads in one logged run, and has scored plain erasure already.
        self.log_prefix, self.tuned_only = "heldout/", False
        self.heldout_loss, self.heldout_accuracy = (
            MeanMetric(nan_strategy="disable"),
            MeanMetric(nan_strategy="disable"),
        )
        if head == "none":
            self.unused = nn.Parameter(torch.zeros(1))  # DDP refuses a module with nothing to train

    @property
    def backbone(self) -> Backbone:  # type: ignore[override]
        if self.frozen is None:
            precision = self.hparams["precision"]
            if precision == "auto" and self._trainer is not None:
                precision = _MIXED.get(self._trainer.precision, "auto")
            self.frozen = Backbone(self.hparams["backbone"], self.hparams["revision"], precision)
        return self.frozen

    @property
    def eraser(self) -> Eraser | None:
        """The eraser in the frozen projection, once one is fitted or loaded."""
        return None if self.projection is None else self.projection.eraser

    def set_eraser(self, eraser: Eraser) -> None:
        """Put an eraser into the projection. One that was fitted on another model or site is refused."""
        backbone = self.backbone.load()
        if eraser.origin is not None:
            eraser.origin.check(backbone.digest(self.site), self.site, backbone.name)
        require(
            eraser.width == backbone.width, f"The eraser is {eraser.width} wide, not {backbone.width}. Fit another."
        )
        with torch.inference_mode(False):
            self.projection = FrozenProjection(eraser).to(self.device)

    def variant(self, **changes: Any) -> "AmnesicModule":
        """A module with other settings and no eraser, on the same loaded backbone."""
        module = type(self)(**{**self.hparams, **changes})
        module.frozen = self.backbone
        return module

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        require(hasattr(data, "train_classes"), "AmnesicModule needs its data. Pass datamodule=AmnesicDataModule(...).")
        self._build(data.train_classes)  # type: ignore[union-attr]

    def _build(self, classes: list[str]) -> None:
        backbone = self.backbone.load()
        require(
            self.classes in ([], classes),
            "The checkpoint and the training data have different labels. Use the data it was fitted on.",
        )
        self.classes = classes
        if self.concat is None and self.hparams["head"] != "none":
            kind, withheld = self.hparams["head"], self.hparams["withhold_label"]
            with torch.inference_mode(False):
                self.concat = ConcatHead(kind, backbone, len(classes), withheld, global_seed())
        # Every rank holds the same frozen weights already, so DDP need not send them.
        self._ddp_params_and_buffers_to_ignore = [
            *(f"frozen.{name}" for name, _ in (*backbone.named_parameters(), *backbone.named_buffers())),
            *(f"projection.{name}" for name in ("read", "write", "centre")),
        ]

    def _erased(self, fine_tuned: bool) -> Intervention:
        projection, concat = self.projection, self.concat
        if projection is None:
            raise AmnesicError("The module has no eraser. Give the Trainer an INLPCallback, or call set_eraser.")
        if concat is None or not fine_tuned:
            return Intervention({self.site: projection})
        if concat.kind == "wide":
            return Intervention({self.site: projection}, concat)
        return Intervention({self.site: lambda vectors, labels: concat(projection(vectors), labels)})

    def interventions(self) -> dict[str, Intervention]:
        """Erasure, and erasure followed by the head once that is trained."""
        name = "selectivity_withheld" if self.hparams["withhold_label"] else "selectivity"
        tuned = {name: self._erased(True)} if self.progress.best else {}
        return tuned if self.tuned_only else {"amnesic": self._erased(False), **tuned}

    def forward(self, batch: Batch) -> Tensor:
        """Logits [n, outputs] after erasure, and after the head once that is trained."""
        *_, intervention = self.interventions().values()
        with self.full_precision():
            return self._decode(intervention, head_vectors(self.backbone, batch, [intervention])[1], batch.labels)

    def _decode(self, intervention: Intervention, vectors: Tensor, labels: Tensor) -> Tensor:
        return self.backbone.logits(vectors) if intervention.decoder is None else intervention.decoder(vectors, labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        rate = self.hparams["learning_rate"]
        return torch.optim.Adam([self.unused] if self.concat is None else self.concat.parameter_groups(rate), rate)

    def on_fit_start(self) -> None:
        self._stop_if_converged()

    def _stop_if_converged(self) -> None:
        if self.concat is None or self.progress.stale >= self.hparams["patience"]:
            self.trainer.should_stop = True

    def training_step(self, batch: Batch, _index: int) -> Tensor:
        if batch.empty or self.concat is None:
            return torch.stack([weight.sum() for weight in self.parameters() if weight.requires_grad]).sum() * 0
        intervention, targets = self._erased(True), batch.targets
        with self.full_precision():
            if batch.passes is None or (targets == AGREEMENT).any():
                with torch.no_grad():
                    (vectors,) = head_vectors(self.backbone, batch, [])
                    if self.backbone.task.endswith("classification"):
                        targets = resolved(targets, self.backbone.logits(vectors))
            if batch.passes is not None:
                vectors = self.backbone(batch.passes, edits=intervention.inner, plain=True)["head"][batch.rows]
            if "head" in intervention.edits:
                vectors = intervention.edits["head"](vectors, batch.labels)
            if intervention.decoder is None:
                loss = frozen_decoder_loss(self.backbone, vectors, targets)
            else:
                loss = functional.cross_entropy(intervention.decoder(vectors, batch.labels), targets, reduction="sum")
        return loss * batch.weight

    def validation_step(self, batch: Batch, _index: int) -> None:
        losses = hits = torch.zeros(0, device=self.device)
        if not batch.empty:
            with self.full_precision():
                losses, hits = self._validate(batch)
        self.heldout_loss.update(losses)
        self.heldout_accuracy.update(hits)

    def _validate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        intervention = self._erased(self.trainer.state.fn == "fit" or bool(self.progress.best))
        unerased, vectors = head_vectors(self.backbone, batch, [intervention])
        targets = batch.targets
        if self.backbone.task.endswith("classification"):
            targets = resolved(targets, self.backbone.logits(unerased))
        losses, hits = torch.empty(2, len(targets), device=self.device)
        for rows in row_chunks(len(targets), self.backbone.decoder.out_features, self.backbone.device):
            logits = self._decode(intervention, vectors[rows], batch.labels[rows])
            losses[rows] = functional.cross_entropy(logits, targets[rows], reduction="none")
            hits[rows] = (argmax(logits) == targets[rows]).float()
        return losses, hits

    def on_validation_epoch_end(self) -> None:
        loss, accuracy = float(self.heldout_loss.compute()), float(self.heldout_accuracy.compute())
        with torch.inference_mode(False):  # or a `fit` after a `validate` could not add to the new sums
            self.heldout_loss.reset()
            self.heldout_accuracy.reset()
        require(math.isfinite(loss), "The held-out loss is not finite. Lower --model.learning_rate.")
        self.log_dict({f"{self.log_prefix}loss": loss, f"{self.log_prefix}accuracy": accuracy}, **LOGGED)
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

    def on_predict_epoch_start(self) -> None:
        self.comparison = Comparison(self.backbone, [self._erased(False)])

    def predict_step(self, batch: Batch, _index: int) -> dict[str, Tensor]:
        """The tokens' `places` in the evaluation split, and the outputs predicted `before` and `after` erasure."""
        with self.full_precision():
            before, after = self.comparison(batch)[1]
        return {"places": batch.places, "before": before, "after": after}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = {k: v for k, v in checkpoint["state_dict"].items() if not k.startswith("frozen.")}
        data = getattr(self.trainer, "datamodule", None)
        settings = {"model": dict(self.hparams), "data": data.settings if data else {}, "eraser": self.eraser_settings}
        seed = global_seed()
        checkpoint[KEY] = Stored(self.eraser, self.fitted, self.classes, settings, seed, self.progress).pack()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = Stored.unpack(checkpoint)
        for name in ("head", "withhold_label"):
            theirs = stored.settings["model"][name]
            require(theirs == self.hparams[name], f"The checkpoint has --model.{name} {theirs}. Use the same.")
        if stored.eraser is not None:
            self.set_eraser(stored.eraser)
        self._build(stored.classes)
        self.fitted, self.eraser_settings, self.progress = stored.fitted, stored.settings["eraser"], stored.progress
        if self.concat is not None:
            missing = {f"concat.{name}" for name in self.concat.state_dict()} - checkpoint["state_dict"].keys()
            require(not missing, "The checkpoint lacks the head's weights. Fit it again.")
            if self._trainer is None or self._trainer.state.fn != "fit":
                # Training goes on from the latest weights, and everything else uses the best.
                checkpoint["state_dict"].update({f"concat.{k}": v for k, v in self.progress.best.items()})
