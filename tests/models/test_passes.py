import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lightning_amnesic.models.engines.passes import Window, in_padded_batches, passes_of


def cut(lengths, positions):
    windows = [Window(i, *[np.arange(length)] * 8) for i, length in enumerate(lengths)]
    return [lengths[run] for run in in_padded_batches(passes_of(windows, None), positions)]


def test_a_long_sentence_does_not_pad_the_short_ones():
    assert cut([5, 6, 7, 300, 310], 4096) == [[5, 6, 7], [300, 310]]


@given(st.lists(st.integers(1, 512), max_size=60), st.integers(1, 4096))
def test_padded_batches_hold_every_pass_once_and_fit_with_their_padding(lengths, positions):
    batches = cut(lengths, positions)
    assert [length for batch in batches for length in batch] == lengths
    assert all(len(batch) == 1 or len(batch) * max(batch) <= positions for batch in batches)
