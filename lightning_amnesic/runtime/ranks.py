"""The few collectives that the package needs, which do nothing in a single process."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from threading import Thread

import torch
from torch import Tensor, distributed

from lightning_amnesic.errors import AmnesicError

CPU = torch.device("cpu")
_HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True)
class Ranks:
    """This process's place in a run, and the device it computes and communicates on."""

    rank: int = 0
    size: int = 1
    device: torch.device = CPU

    @property
    def first(self) -> bool:
        return self.rank == 0

    def total(self, tensor: Tensor) -> Tensor:
        """The sum of every rank's `tensor`."""
        if self.size == 1:
            return tensor
        summed = tensor.to(self.device, copy=True).contiguous()
        distributed.all_reduce(summed)
        return summed.to(tensor.device)

    def share(self, tensor: Tensor, source: int = 0) -> Tensor:
        """Rank `source`'s tensor, which may differ from this rank's in its first dimension only."""
        if self.size == 1:
            return tensor
        rows = torch.tensor([len(tensor)], device=self.device)
        distributed.broadcast(rows, source)
        if self.rank == source:
            shared = tensor.to(self.device).contiguous()
        else:
            shared = torch.empty(int(rows), *tensor.shape[1:], dtype=tensor.dtype, device=self.device)
        if shared.numel():
            distributed.broadcast(shared, source)
        return shared.to(tensor.device)

    def join(self, tensor: Tensor) -> Tensor:
        """Every rank's rows, one rank after another."""
        return tensor if self.size == 1 else torch.cat([self.share(tensor, source) for source in range(self.size)])

    def join_bytes(self, content: bytes) -> bytes:
        return self.join(torch.tensor(list(content), dtype=torch.uint8)).numpy().tobytes()

    def from_first(self, work: Callable[[], bytes]) -> bytes:
        """Do `work` on the first rank, and give every rank its result or its refusal.

        The ranks exchange a heartbeat meanwhile, so slow work meets no time-out, and a dead rank is noticed.
        """
        if self.size == 1:
            return work()
        outcome: Future[bytes] = Future()

        def attempt() -> None:
            try:
                outcome.set_result(b"+" + work())
            except AmnesicError as error:
                outcome.set_result(b"-" + str(error).encode())
            except BaseException as error:
                outcome.set_exception(error)

        if self.first:
            Thread(target=attempt, daemon=True).start()
        while not self.total(torch.tensor([int(self.first and bool(wait([outcome], _HEARTBEAT_SECONDS).done))])):
            pass
        sent = bytearray(outcome.result() if self.first else b"?")
        message = self.share(torch.frombuffer(sent, dtype=torch.uint8)).numpy().tobytes()
        if message[:1] == b"-":
            raise AmnesicError(message[1:].decode())
        return message[1:]
