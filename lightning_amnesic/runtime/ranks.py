"""Every collective that the package uses. Each does nothing in a single process, and every rank must call it."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Thread
from typing import Any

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

    def agree(self, text: str) -> bool:
        """Whether every rank has the same line of text."""
        return len(set(self.join_bytes(f"{text}\n".encode()).splitlines())) == 1

    def first_says(self, question: Callable[[], bool]) -> bool:
        """The first rank's answer, for a decision on which ranks must not part ways."""
        return bool(self.from_first(lambda: b"1" if question() else b""))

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


def gather_states(state: Tensor, group: Any = None) -> list[Tensor]:
    """torchmetrics' `dist_sync_fn`, for states of one shape. Its own makes each GPU wait while it compares shapes."""
    gathered = [torch.empty_like(state) for _ in range(distributed.get_world_size(group))]
    distributed.all_gather(gathered, state.contiguous(), group)
    return gathered


def group_store() -> Any:
    """The key-value store that the ranks share."""
    return distributed.group.WORLD.get_group_store()  # type: ignore[union-attr]


@contextmanager
def alone() -> Iterator[None]:
    """Hide the process group, in which metrics add up over ranks and transformers saves only on the first."""
    if not distributed.is_available() or not distributed.is_initialized():
        yield
        return
    world, distributed.group.WORLD = distributed.group.WORLD, None
    try:
        yield
    finally:
        distributed.group.WORLD = world
