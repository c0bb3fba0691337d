from functools import cache

import pytest

from tests.studies.averager import plant


@pytest.fixture(scope="session")
def averager(tmp_path_factory):
    return cache(lambda cue, outputs=2: plant(tmp_path_factory.mktemp("averager"), cue, outputs))
