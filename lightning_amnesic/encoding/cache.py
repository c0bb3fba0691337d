"""Vectors on disk: one checksummed safetensors file for each shard and site."""

import logging
from collections.abc import Sequence
from pathlib import Path

import safetensors
import torch
import xxhash
from filelock import FileLock
from safetensors.torch import save
from torch import Tensor

from lightning_amnesic.encoding.backbone import Backbone
from lightning_amnesic.encoding.passes import Edits, Passes
from lightning_amnesic.encoding.splits import Shard
from lightning_amnesic.files import write_atomically
from lightning_amnesic.results import Site

FORMAT_VERSION = 1
log = logging.getLogger(__name__)


def encode(
    backbone: Backbone, shard: Shard, sites: Sequence[Site], batch_size: int, edits: Edits | None = None
) -> dict[Site, Tensor]:
    """A shard's vectors [rows, width] at each site, from the model."""
    passes = shard.passes
    with torch.no_grad():
        batches = [
            backbone(Passes.of(passes[batch]).to(backbone.device), sites, edits)
            for batch in backbone.batches(passes, batch_size)
        ]
    return {site: torch.cat([batch[site] for batch in batches]) for site in sites}


def _checksum(vectors: Tensor, name: str) -> str:
    digest = xxhash.xxh3_128(f"{name} {vectors.dtype} {tuple(vectors.shape)}".encode())
    digest.update(vectors.view(torch.uint8).numpy().data)
    return digest.hexdigest()


class VectorCache:
    """Gives a shard's vectors, and encodes them first if they are missing or damaged."""

    def __init__(self, folder: Path, backbone: Backbone, batch_size: int) -> None:
        self.folder, self.backbone, self.batch_size = folder, backbone, batch_size
        self.encoded = self.rebuilt = 0

    def path(self, shard: Shard, site: Site) -> Path:
        model = f"{self.backbone.identity}-{self.backbone.precision}"
        return self.folder / "vectors" / f"v{FORMAT_VERSION}-{model}" / f"{shard.digest}-{site}.safetensors"

    def lacks(self, shard: Shard, sites: Sequence[Site]) -> list[Site]:
        return [site for site in sites if not self.path(shard, site).exists()]

    def get(self, shard: Shard, site: Site) -> Tensor:
        vectors = self._read(self.path(shard, site))
        return self.fill(shard, [site])[site] if vectors is None else vectors

    def fill(self, shard: Shard, sites: Sequence[Site]) -> dict[Site, Tensor]:
        """Get the vectors at several sites with one encoder pass at most."""
        lock = self.path(shard, sites[0]).with_name(f"{shard.digest}.lock")
        lock.parent.mkdir(parents=True, exist_ok=True)
        # Runs that start together wait for each other's shard, where they would otherwise all encode it.
        with FileLock(lock):
            found = {site: x for site in sites if (x := self._read(self.path(shard, site))) is not None}
            missing = [site for site in sites if site not in found]
            if missing:
                self.encoded += 1
                for site, vectors in encode(self.backbone, shard, missing, self.batch_size).items():
                    found[site] = vectors.cpu()
                    self._write(self.path(shard, site), found[site])
        return found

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
