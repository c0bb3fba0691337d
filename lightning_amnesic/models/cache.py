"""Vectors on disk: one checksummed safetensors file for each shard and site."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors
import torch
import xxhash
from safetensors.torch import save
from torch import Tensor

from lightning_amnesic.models.backbone import Backbone
from lightning_amnesic.models.engines.passes import Passes, Vectors
from lightning_amnesic.models.hooks import Edits
from lightning_amnesic.models.sites import Site
from lightning_amnesic.models.splits import Shard
from lightning_amnesic.runtime.devices import to_device
from lightning_amnesic.runtime.files import write_atomically
from lightning_amnesic.runtime.locks import taking_turns
from lightning_amnesic.runtime.resources import free_memory

FORMAT_VERSION = 1
# Of what is free beside the weights. The audit and fine-tuning make copies, and batches need the rest.
_SHARE_OF_DEVICE = 0.25
log = logging.getLogger(__name__)


def encode(
    backbone: Backbone, shards: Sequence[Shard], sites: Sequence[Site], batch_size: int, edits: Edits | None = None
) -> Vectors:
    """Some shards' vectors [rows, width] at each site, one shard after another. A batch may hold passes of them all."""
    passes = [one for shard in shards for one in shard.passes]
    order = np.argsort([len(one.window.ids) for one in passes], kind="stable")
    ordered = [passes[i] for i in order]
    with torch.no_grad():
        batches = [
            backbone.run(Passes.of(ordered[batch]).to(backbone.device), sites, edits)
            for batch in backbone.batches(ordered, batch_size)
        ]
    vectors = {}
    for site in sites:
        back = np.argsort(np.repeat(order, [one.rows_at(site) for one in ordered]), kind="stable")
        vectors[site] = torch.cat([batch.pop(site) for batch in batches])[to_device(back, backbone.device)]
    return vectors


def by_shard(vectors: Tensor, shards: Sequence[Shard], site: Site) -> Sequence[Tensor]:
    return vectors.split([sum(one.rows_at(site) for one in shard.passes) for shard in shards])


def _checksum(vectors: Tensor, name: str) -> str:
    digest = xxhash.xxh3_128(f"{name} {vectors.dtype} {tuple(vectors.shape)}".encode())
    digest.update(vectors.view(torch.uint8).numpy().data)
    return digest.hexdigest()


class VectorCache:
    """Gives a shard's vectors, and encodes them first if they are missing or damaged. A GPU keeps those that fit."""

    def __init__(self, folder: Path, backbone: Backbone, batch_size: int) -> None:
        self.folder, self.backbone, self.batch_size = folder, backbone, batch_size
        self.encoded = self.rebuilt = 0
        self._kept: dict[Path, Tensor] = {}
        self._room = 0 if backbone.device.type == "cpu" else int(_SHARE_OF_DEVICE * free_memory(backbone.device))

    @property
    def home(self) -> Path:
        return self.folder / "vectors" / f"v{FORMAT_VERSION}-{self.backbone.identity}-{self.backbone.precision}"

    def path(self, shard: Shard, site: Site) -> Path:
        return self.home / f"{shard.digest}-{site}.safetensors"

    def lacks(self, shard: Shard, sites: Sequence[Site]) -> list[Site]:
        return [site for site in sites if not self.path(shard, site).exists()]

    def get(self, shard: Shard, site: Site) -> Tensor:
        """The vectors [rows, width] on the model's device. They must not be changed."""
        if (path := self.path(shard, site)) in self._kept:
            return self._kept[path]
        if (stored := self._read(path)) is None:
            self.fill([shard], [site])
            return self.get(shard, site)
        self._keep(path, vectors := to_device(stored, self.backbone.device))
        return vectors

    def fill(self, shards: Sequence[Shard], sites: Sequence[Site]) -> None:
        """Store what is missing. All are encoded even so, since the last bits of a vector depend on its batch."""
        self.home.mkdir(parents=True, exist_ok=True)
        # Runs that start together wait for each other's shards, where they would otherwise all encode them.
        with taking_turns(self.home / f"{shards[0].digest}.lock"):
            if not (lacking := sum(bool(self.lacks(shard, sites)) for shard in shards)):
                return
            self.encoded += lacking
            for site, vectors in encode(self.backbone, shards, sites, self.batch_size).items():
                here, there = (by_shard(each, shards, site) for each in (vectors.cpu(), vectors))
                for shard, copied, own in zip(shards, here, there, strict=True):
                    if not (path := self.path(shard, site)).exists():
                        self._write(path, copied)
                        self._keep(path, own)

    def _keep(self, path: Path, vectors: Tensor) -> None:
        if vectors.nbytes <= self._room:
            self._kept[path], self._room = vectors.clone(), self._room - vectors.nbytes

    def _write(self, path: Path, vectors: Tensor) -> None:
        metadata = {"checksum": _checksum(vectors, path.name), "backbone": self.backbone.name}
        write_atomically(path, save({"vectors": vectors}, metadata))

    def _read(self, path: Path) -> Tensor | None:
        try:
            with safetensors.safe_open(path, "pt") as file:
                vectors = file.get_tensor("vectors")
                if (file.metadata() or {}).get("checksum") == _checksum(vectors, path.name):
                    return vectors
        except FileNotFoundError:
            return None
        except (safetensors.SafetensorError, RuntimeError):
            pass
        log.warning("The cache shard %s is damaged, and will be encoded again.", path)
        self.rebuilt += 1
        path.unlink(missing_ok=True)
        return None
