import gc
import os

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(200_000)  # as the commands do


@pytest.fixture(scope="session", autouse=True)
def _imports_are_no_garbage():
    gc.freeze()
