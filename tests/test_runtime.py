import threading
import warnings

import joblib
import pytest

from bayesgp.runtime import in_threads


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
