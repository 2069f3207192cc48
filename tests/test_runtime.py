import subprocess
import sys
import threading
import warnings

import joblib
import pytest

from bayesgp.utilities import runtime
from bayesgp.utilities.parallel import in_threads


def test_threads_that_hide_warnings_do_not_hide_later_ones(monkeypatch):
    """The first to enter leaves first, so the second puts back the first one's filter."""
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    entered, both, left = threading.Event(), threading.Barrier(2), threading.Event()

    def overlap(second):
        assert not second or entered.wait(60)
        with warnings.catch_warnings(action="ignore"):
            entered.set()
            both.wait(60)
            assert not second or left.wait(60)
        left.set()

    with warnings.catch_warnings(action="error"):
        in_threads(overlap, [False, True])
        with pytest.raises(UserWarning):
            warnings.warn("still heard", stacklevel=1)


@pytest.mark.thorough
@pytest.mark.skipif(not runtime.MAPPINGS.exists(), reason="the limit on mappings is Linux's")
def test_programs_of_ever_new_shapes_do_not_use_up_the_memory_mappings():
    """In a process of its own, since dropping the compiled programs would slow the other tests."""
    code = """
import numpy as np
from bayesgp.utilities import runtime
count, total = lambda: len(runtime.MAPPINGS.read_bytes().splitlines()), runtime.compiled(lambda x: (x * x).sum())
total(np.ones(1))
start = count()
for runtime.MOST_MAPPINGS in (start + 30, 10**9):
    assert all(total(np.ones(n)) == n for n in range(2, 50))
    print(count() - start)
"""
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    bounded, unbounded = map(int, output.split())
    assert bounded < 70 < unbounded
