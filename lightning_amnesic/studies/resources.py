"""An estimate of a study's memory and disk, made before anything is encoded."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from lightning_amnesic.errors import AmnesicError
from lightning_amnesic.lightning.study_data import StudyData
from lightning_amnesic.models.sites import Site
from lightning_amnesic.runtime.resources import check_disk, check_memory, gigabytes

log = logging.getLogger(__name__)

# Float64 matrices [width, width]: kept for each site, and made while one eraser is fitted.
_KEPT_MATRICES, _WORKING_MATRICES = 2, 6
# A block's inner states, in widths at each position.
_STATES_IN_A_BLOCK = 16
_WORTH_SAYING = 2e9


class Resources(NamedTuple):
    """Bytes on one rank: of `memory` beside the weights, and of `disk` for vectors that are not cached yet."""

    memory: int
    disk: int


def estimate(data: StudyData, sites: Sequence[Site]) -> Resources:
    """What any such study needs. Some probes and heads need more."""
    backbone, cache = data.backbone, data.cache
    widths = [backbone.width_at(site) for site in sites]
    matrices = (
        8 * data.fits * (_KEPT_MATRICES * sum(width**2 for width in widths) + _WORKING_MATRICES * max(widths) ** 2)
    )
    shards = {part.shard.digest: part for split in data.drawn.splits for part in split.parts}.values()
    positions = min(cache.batch_size, max(backbone.at_once(cache.batch_size), *(part.shard.cost for part in shards)))
    # A causal model also keeps each layer's keys and values.
    recorded = (backbone.depth + 1) * (3 if backbone.causal else 1) if any(not site.is_head for site in sites) else 0
    patched = sum(widths) * data.request.counterfactuals
    states = 4 * positions * (backbone.width * (_STATES_IN_A_BLOCK + recorded) + patched)
    heldout = 4 * max(len(data.sample(site).heldout) * width for site, width in zip(sites, widths, strict=True))
    disk = sum(
        4 * backbone.width_at(site) * len(shard.windows if data.sample(site).train.pooled else shard.tokens)
        for shard in (part.shard for part in shards if part.owner == data.ranks.rank)
        for site in cache.lacks(shard, sites if data.fits else ())
    )
    return Resources(matrices + max(states, heldout), disk)


def check_resources(data: StudyData, sites: Sequence[Site]) -> None:
    """Refuse on every rank what one of them has no room for."""
    needs, ranks, refusal = estimate(data, sites), data.ranks, b""
    fewer = "Name fewer --layers, or l" if len(sites) > 1 else "L"
    try:
        remedy = f"{fewer}ower --data.batch_size or --data.max_train_tokens."
        check_memory(needs.memory, ranks.device, "Beside the weights, the study's states and statistics", remedy)
        remedy = f"{fewer}ower --data.max_train_tokens, or move --data.cache_dir."
        check_disk(needs.disk, data.cache.folder, "The study's vectors", remedy)
    except AmnesicError as error:
        refusal = f"{error}\n".encode()
    if refusals := ranks.join_bytes(refusal):
        raise AmnesicError(refusals.decode().splitlines()[0])
    if ranks.first and max(needs) > _WORTH_SAYING:
        log.info("The study needs %s of memory beside the weights, and %s more of cache.", *map(gigabytes, needs))
