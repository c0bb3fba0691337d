"""Each task, under each pair of positions, gives what a plain hook on plain transformers gives."""

import sys

import pytest

from tests.support import ROOT, finish, free_port, start
from tests.tasks.combinations import COMBINATIONS, Comparer, prepare

SITES = (0, 1, 2, "head")


@pytest.fixture(scope="module")
def comparer(small_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("combinations")
    prepare(folder, small_bert)
    return Comparer(folder)


def test_a_sample_of_the_combinations(comparer):
    """Each task and each position comes up, at one site or another."""
    for i, combination in enumerate(COMBINATIONS[::7]):
        comparer.check(*combination, sites=[(1, 0, 1, "head", 1, 2)[i % 6]])


@pytest.mark.large
@pytest.mark.parametrize("combination", COMBINATIONS, ids="-".join)
def test_every_combination_at_every_site(comparer, combination):
    comparer.check(*combination, sites=SITES)


@pytest.mark.large
def test_every_combination_on_two_ranks(comparer):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launcher += [f"--master-port={free_port()}", "--local-addr=127.0.0.1", "-m", "tests.tasks.combinations"]
    output = finish(start([comparer.folder], launcher, cwd=ROOT))
    assert all(f"{len(COMBINATIONS)} agree on rank {rank} of 2" in output for rank in (0, 1))
