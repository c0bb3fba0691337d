"""What a folder and a result record of a plan: the identity that a resumed study must match, and its provenance."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from lightning_amnesic.data import Corpus
from lightning_amnesic.data.positions import ALL
from lightning_amnesic.data.source import AUTO, NONE, dev_share
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.tokenising import chat
from lightning_amnesic.runtime import provenance
from lightning_amnesic.stored.results import Note, Study, TokenCounts
from lightning_amnesic.studies.plan import LOCATIONS, Plan

# Settings that may change when a study is resumed. The data and the weights are compared by their digests.
_FREE = (
    *(*LOCATIONS, "figures", "data.batch_size", "max_control_seeds"),
    *("data.train", "data.dev", "data.labels", "data.dev_labels"),
    *("model.backbone", "model.precision", "model.tokenizer", "model.adapter", "model.allow_pickle"),
    *("model.task", "model.device_map", "model.max_memory"),
)
OF_A_SEED = ("seed_everything", "the data's digest", "the digest of --data.by")
"""The parts of an identity in which two seeds of one study differ."""


def identity_of(plan: Plan, data: StudyData, sites: Sequence[Site]) -> dict[str, Any]:
    """What must be the same for a folder's finished steps to count."""
    callback, request, config, source = plan.callback, data.request, plan.config, plan.datamodule.source
    inner = not all(site.is_head for site in sites) or "scrub" in config.get("interventions", ())
    masks_scored, budget = data.task.scoring_mask is not None, plan.datamodule.budget(request)
    return {
        "the command": plan.command,
        **{key: value for key, value in plan.published.items() if key not in _FREE},
        **(_study_settings(plan, data) if plan.settings else {}),
        "data.edit_at": _edited_places(data, inner),
        "data.masked": plan.datamodule.masks(data.backbone),
        "data.mask_every": plan.datamodule.settings["mask_every"] if request.masked else None,
        "data.max_train_tokens": budget.train,
        "data.max_eval_tokens": budget.evaluate,
        "masking for --data.score_at alone": masks_scored and not (request.masked or request.foil),
        **({"balance": plan.balances} if "balance" in config else {}),
        "data.hold": [each.name for each in data.corpus.held],
        "data.group": None if source.group == AUTO else source.group,  # a default one shows in the data's digest
        "data.counterfactual": source.counterfactual if data.corpus.counterfactuals else NONE,
        "data.dev_fraction": dev_share(source.dev_fraction, source.label_options()),
        "data.spacing": data.task.splitter.spacing,
        "eraser.stop": callback.fitter.stop,
        "eraser.probe_options": callback.method.probe_options,
        "the task": data.task.name,
        "the judge's digest": data.task.judge and data.task.judge.digest,
        "the precision": data.backbone.precision,
        "the model's digest": data.backbone.identity,
        "the data's digest": "".join(position.digest for position in plan.datamodule.by_position(sites[0])),
        "the digest of the data's columns": data.corpus.digest,
        "the digest of --data.by": xxh3_64_hexdigest(json.dumps(data.corpus.by).encode()),
        "the digest of the eraser's code and arguments": _code_digest(plan),
        "the given eraser's digest": callback.saved_digest,
        "the checkpoint's digest": plan.checkpoint and xxh3_64_hexdigest(Path(plan.checkpoint).read_bytes()),
    }


def _study_settings(plan: Plan, data: StudyData) -> dict[str, Any]:
    controls = plan.settings.controls_for(data.is_brief)
    return {"controls": controls, "the number of placebos": plan.settings.max_control_seeds}


def _edited_places(data: StudyData, inner: bool) -> str:
    """`edit_at` by what it comes to, so that two values which edit the same places are one setting."""
    windows = data.scored_windows
    if inner and windows[0].edits_masks:
        return "masks"
    if windows[0].edits_masks is False and any((window.edit & window.score).any() for window in windows):
        return "unmasked words"
    return ALL if not data.apart and (data.all_labelled or not inner) else data.request.edit_at


def _code_digest(plan: Plan) -> str | None:
    return None if plan.checkpoint else plan.callback.fitter.source_digest


def _labels_digest(corpus: Corpus) -> str:
    """It does not depend on the order of the sentences, and so not on how a seed splits them."""
    sentences = [x for each in (*corpus.train, *corpus.dev) for x in (each, *(x.sentence for x in each.versions))]
    return f"{sum(xxh3_64_intdigest(json.dumps([x.words, x.labels]).encode()) for x in sentences) % 2**64:016x}"


def record_of(plan: Plan, data: StudyData, site: Site, seconds: dict[str, float], notes: Sequence[Note]) -> Study:
    """The fields that every result has. `notes` join the data's own."""
    sample, task, source = data.sample(site), data.task, data.backbone.source
    message = "Damaged cache shards were encoded again."
    rebuilt = [Note(code="cache-rebuilt", message=message, count=data.cache.rebuilt)] if data.cache.rebuilt else []
    dated = data.request.chat_template and chat.prints_date(data.backbone.tokenizer)
    return Study(
        property=data.request.property,
        masked=data.request.masked,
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
        labels_digest=_labels_digest(plan.read()),
        model_digest=data.backbone.identity,
        eraser_digest=plan.callback.saved_digest or _code_digest(plan),
        demonstration=data.corpus.demonstration,
        counterfactuals=data.corpus.counterfactuals,
        tokens=TokenCounts(
            train=(len(sample.train) + len(sample.heldout)) * data.fits,
            heldout=len((data.folds.samples(sample)[0] if data.folds else sample).heldout) * data.fits,
            eval=len(data.units),
            eval_sentences=len(np.unique(data.units.tokens.sentences)),
        ),
        precision=data.backbone.precision,
        seed=plan.seed,
        notes=[*data.notes, *notes, *rebuilt],
        settings=plan.published,
        versions=provenance.versions(),
        hardware=provenance.hardware(data.ranks),
        seconds=seconds,
    )
