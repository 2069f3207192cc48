import gc
import os
import signal
import tempfile
from pathlib import Path

import matplotlib
import pytest
import threadpoolctl
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=20)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def lean_process():
    """Each test process has one core, and need not search the imported libraries for garbage again and again."""
    gc.freeze()
    gc.set_threshold(20_000)
    with threadpoolctl.threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of data and reference results that the project may not ship."""
    folder = Path(os.environ.get("BAYESGP_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip("the reference data are absent: set BAYESGP_SHARED to their folder")
    return folder


@pytest.fixture
def room_to_compile():
    """Stock NumPyro compiles hundreds of small programs, whose memory mappings would crash a long test process."""
    from bayesgp.utilities import runtime

    runtime._make_room()


@pytest.fixture
def ctrl_c():
    """Let SIGINT interrupt, here and in child processes, though a shell's background job starts with it ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def pytest_configure(config):
    """The test processes share their compiled code through a folder that lasts for one run, unless one is named."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="bayesgp-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
