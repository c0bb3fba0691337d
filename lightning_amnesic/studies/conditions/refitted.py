"""The arms that only `run` has: those that train, such as Hewitt and Liang's control task, and the interventions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
import xxhash
from safetensors.torch import load_file, save_file
from torch import Tensor

from lightning_amnesic.edits import controls
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.comparison import Intervention
from lightning_amnesic.lightning.context import global_seed
from lightning_amnesic.lightning.study_data import FitData
from lightning_amnesic.models.cache import by_shard, encode
from lightning_amnesic.models.inventory import scratch_folder
from lightning_amnesic.models.splits import Shard, Split
from lightning_amnesic.runtime.devices import sent
from lightning_amnesic.runtime.progress import Step
from lightning_amnesic.stored.results import Site
from lightning_amnesic.studies.conditions.controls import control_seeds
from lightning_amnesic.studies.conditions.selectivity import selectivity, selectivity_unerased
from lightning_amnesic.studies.questions import Arm, Prefixes, Question
from lightning_amnesic.studies.training import Training

RunArms = Callable[[Question, Sequence[int], Training], list[Arm]]


def random_labels(split: Split, pool: np.ndarray, seed: int) -> np.ndarray:
    """A fixed label for each word type (or each whole text), drawn from `pool`."""
    types = (" ".join(words[span]) for words, span in map(split.span, range(len(split))))
    return pool[[xxhash.xxh3_64_intdigest(each.casefold().encode(), seed) * len(pool) >> 64 for each in types]]


def _control_task(question: Question, seeds: Sequence[int], training: Training) -> list[Arm]:
    """Erase random labels with the property's own distribution, for as many rounds as the property took."""
    labels = partial(random_labels, pool=np.sort(question.sample.train.tokens.labels), seed=global_seed())
    material = training.data.material(question.sample.relabelled(labels, question.sample.concept), question.site)
    callback = training.callback.afresh(rounds=len(question.fit.rounds) or None)
    eraser, fit = training.eraser("erasers/control-task", material, callback)
    return [Arm("control_task", question.erasing(eraser), against="amnesic", curve=Prefixes.of(fit))]


def _mnestic(question: Question, seeds: Sequence[int], training: Training) -> list[Arm]:
    """Keep only the eraser's directions, beside keeping as many random ones."""
    require(
        question.eraser.is_projection,
        "mnestic keeps what a projection removes, and this eraser is not one. Leave it out of --interventions.",
    )
    drawn = (controls.rand(question.eraser, seed).complement() for seed in seeds)
    return [
        Arm("mnestic", question.erasing(question.eraser.complement()), against="mnestic_rand"),
        Arm("mnestic_rand", question.erasing(*drawn)),
    ]


def _scrub(question: Question, seeds: Sequence[int], training: Training) -> list[Arm]:
    """Erase at every layer, each eraser fitted on states that the earlier ones have already erased."""
    erasers: dict[Site, Eraser] = {}
    layers = training.data.task.layers
    with Step("Scrubbing", len(layers), training.data.progress) as progress:
        for layer in layers:
            erasers[layer] = _fitted_after(erasers, layer, training)
            progress.update()
    drawn: list[dict[Site, Eraser]] = [
        {layer: controls.rand(erasers[layer], (seed + 7919 * (layer + 1)) % 2**32) for layer in layers}
        for seed in seeds
    ]
    return [
        Arm("scrubbed", [Intervention.erasing(erasers)]),
        Arm("scrubbed_rand", [Intervention.erasing(each) for each in drawn], against="scrubbed"),
    ]


def _fitted_after(earlier: Mapping[Site, Eraser], layer: int, training: Training) -> Eraser:
    data, edits = training.data, Intervention.erasing(earlier).inner
    sample = data.sample(layer)
    loads = {
        shard.digest: load for split in (sample.dev, sample.train) for load in data.loads([split]) for shard in load
    }
    # These vectors depend on the erasers, so they are no use to another study and stay out of the cache.
    with scratch_folder(data.cache.folder) as scratch:

        def vectors_of(shard: Shard) -> Tensor:
            if not (scratch / shard.digest).exists():
                together = loads[shard.digest]
                found = encode(data.backbone, together, [layer], data.cache.batch_size, edits)[layer].cpu()
                for each, vectors in zip(together, by_shard(found, together, layer), strict=True):
                    save_file({"vectors": vectors}, scratch / each.digest)
            return sent(load_file(scratch / shard.digest)["vectors"], data.ranks.device)

        train, dev = (data.streamed(split, layer, sample.concept, vectors_of) for split in (sample.train, sample.dev))
        material = FitData(train, dev, data.origin(layer, sample.concept))
        return training.eraser(f"erasers/scrub-{layer}", material, training.callback.afresh())[0]


TRAINED_CONTROLS: dict[str, RunArms] = {
    "control_task": _control_task,
    "selectivity": selectivity,
    "selectivity_unerased": selectivity_unerased,
}
INTERVENTIONS: dict[str, RunArms] = {"mnestic": _mnestic, "scrub": _scrub}


def run_arms(question: Question, names: Collection[str], draws: int, training: Training) -> list[Arm]:
    chosen = [arms for name, arms in (INTERVENTIONS | TRAINED_CONTROLS).items() if name in names]
    return [arm for arms in chosen for arm in arms(question, control_seeds(draws), training)]
