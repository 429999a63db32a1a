import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["PIP_NO_INDEX"] = "1"
# Tests run side by side, and threads that spin for a busy core make a model ten times slower.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
os.environ.setdefault("OMP_NUM_THREADS", "1")

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture
def real_data():
    folder = os.environ.get("HARNESS_TEST_DATA")
    if not folder:
        pytest.skip("real TabArena data is absent: set HARNESS_TEST_DATA to its folder")
    return Path(folder).absolute()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], scope="module")
def device(request):
    return request.param


def pytest_collection_finish():
    gc.freeze()  # Or each full collection searches all of torch, for most of a second.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
        # Before a fixture hides the device from child processes. The count is kept once asked for.
        torch.cuda.init()
        torch.cuda.device_count()
        # A process's first attention call changes the kernels' order, which is in a cache's key.
        heads = torch.ones(1, 1, 8, 8, device="cuda")
        torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
