"""Two further interventions: keeping only the property's subspace, and erasing it at every layer."""

from collections.abc import Mapping, Sequence

from safetensors.torch import load_file, save_file
from torch import Tensor

from lightning_amnesic.edits import controls
from lightning_amnesic.edits.eraser import Eraser
from lightning_amnesic.errors import require
from lightning_amnesic.lightning.interventions import Intervention
from lightning_amnesic.lightning.study_data import FitData
from lightning_amnesic.models.cache import by_shard, encode
from lightning_amnesic.models.inventory import scratch_folder
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.splits import Shard
from lightning_amnesic.runtime.devices import to_device
from lightning_amnesic.runtime.progress import Step
from lightning_amnesic.studies.conditions.condition import Condition, Draws
from lightning_amnesic.studies.questions import Question
from lightning_amnesic.studies.training import Training


def _mnestic(question: Question, _seeds: Sequence[int]) -> Draws:
    require(
        question.eraser.is_projection,
        "mnestic keeps what a projection removes, and this eraser is not one. Leave it out of --interventions.",
    )
    return Draws(question.erasing(question.eraser.complement()))


def _random_mnestic(question: Question, seeds: Sequence[int]) -> Draws:
    return Draws(question.erasing(*(controls.rand(question.eraser, seed).complement() for seed in seeds)))


def _scrubbed(question: Question, _seeds: Sequence[int]) -> Draws:
    return Draws([Intervention.erasing(_scrubbers(question.training))])


def _random_scrubbed(question: Question, seeds: Sequence[int]) -> Draws:
    erasers = _scrubbers(question.training)

    def random(seed: int) -> dict[Site, Eraser]:
        return {site: controls.rand(erasers[site], (seed + 7919 * i) % 2**32) for i, site in enumerate(erasers, 1)}

    return Draws([Intervention.erasing(random(seed)) for seed in seeds])


def _scrubbers(training: Training) -> dict[Site, Eraser]:
    """An eraser for each layer, fitted on states that the earlier ones have erased. The folder keeps them."""
    sites, erasers = training.data.task.sites, dict[Site, Eraser]()
    with Step("Scrubbing", len(sites), training.data.progress) as progress:
        for site in sites:
            erasers[site] = _fitted_after(erasers, site, training)
            progress.update()
    return erasers


def _fitted_after(earlier: Mapping[Site, Eraser], site: Site, training: Training) -> Eraser:
    data, edits = training.data, Intervention.erasing(earlier).edits
    sample = data.sample(site)
    loads = {
        shard.digest: load for split in (sample.dev, sample.train) for load in data.loads([split]) for shard in load
    }
    # These vectors depend on the erasers, so they are no use to another study and stay out of the cache.
    with scratch_folder(data.cache.folder) as scratch:

        def vectors_of(shard: Shard) -> Tensor:
            if not (scratch / shard.digest).exists():
                together = loads[shard.digest]
                encoded = encode(data.backbone, together, [site], data.cache.batch_size, edits)[site].cpu()
                for each, vectors in zip(together, by_shard(encoded, together, site), strict=True):
                    save_file({"vectors": vectors}, scratch / each.digest)
            return to_device(load_file(scratch / shard.digest)["vectors"], data.ranks.device)

        train, dev = (data.streamed(split, site, sample.concept, vectors_of) for split in (sample.train, sample.dev))
        fit_data = FitData(data.within_pairs(train, sample.train), dev, data.origin(site, sample.concept))
        return training.eraser(f"erasers/scrub-{site}", fit_data, training.callback.afresh())[0]


MNESTIC = Condition("mnestic", _mnestic, against="mnestic_rand", run_only=True)
RANDOM_MNESTIC = Condition("mnestic_rand", _random_mnestic, run_only=True)
SCRUBBED = Condition("scrubbed", _scrubbed, run_only=True)
RANDOM_SCRUBBED = Condition("scrubbed_rand", _random_scrubbed, against="scrubbed", run_only=True)
