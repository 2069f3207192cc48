"""bayesgp among the caller's threads, processes, signals and limits."""

import os
import subprocess
import sys
import threading
import types

import joblib
import psutil
import pytest
import threadpoolctl

from bayesgp.program.limits import available_memory
from bayesgp.utilities import parallel


def run(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120)


def blas_threads():
    return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    with threadpoolctl.threadpool_limits(2):
        yield


def test_blas_is_restored_after_two_threads_of_which_the_first_leaves_first(two_blas_threads):
    before = blas_threads()
    if before <= {1}:
        pytest.skip("BLAS has one thread anyway")
    entered, may_leave = threading.Event(), threading.Event()

    def second():
        with parallel.sharing_cores():
            entered.set()
            may_leave.wait(60)

    thread = threading.Thread(target=second)
    with parallel.one_blas_thread():
        thread.start()
        assert entered.wait(60)
        meanwhile = blas_threads()
    may_leave.set()
    thread.join()
    assert (meanwhile, blas_threads()) == ({1}, before)


@pytest.mark.parametrize(("config", "count"), [({}, 8), ({"n_jobs": 1}, 1), ({"n_jobs": 3}, 3), ({"n_jobs": -2}, 7)])
def test_the_number_of_threads_follows_joblib(monkeypatch, config, count):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    with joblib.parallel_config(**config):
        assert (parallel.thread_count(), parallel.n_jobs()) == (count, config.get("n_jobs", -1))


def test_one_job_keeps_nested_work_in_the_callers_thread(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    prepared = []
    with joblib.parallel_config(n_jobs=1), parallel.meanwhile(lambda: prepared.append(1)):
        found = parallel.in_threads(lambda _: parallel.in_threads(lambda _: threading.get_ident(), [0]), [0, 1])
    assert found == [[threading.get_ident()]] * 2 and not prepared


@pytest.mark.thorough
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_worker_works_before_jax_has_started_and_is_refused_after():
    code = """
import multiprocessing
import numpy as np
from bayesgp.utilities import runtime
total = runtime.compiled(lambda x: x.sum())
def work(n):
    return total(np.ones(n))
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.apply_async(work, [2]).get(60))
        except RuntimeError as error:
            print(error)
    work(3)
"""
    before, after = run(code).stdout.splitlines()
    assert before == "2.0" and "get_context('spawn')" in after


def test_ctrl_c_ends_the_command_where_an_exception_would_be_lost(tmp_path, ctrl_c):
    code = """
import signal, sys
from bayesgp import cli
from bayesgp.utilities import outputs
class Collected:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def command(*_, **__):
    with outputs.atomic(sys.argv[1]) as temporary:
        temporary.write_text("half")
        Collected()
cli.bayesgp.main = command
sys.exit(cli.main())
"""
    done = run(code, tmp_path / "out")
    assert (done.returncode, done.stderr.strip(), list(tmp_path.iterdir())) == (130, "bayesgp: interrupted", [])


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        (None, {}, 900),
        ("0::/", {"memory.max": "max"}, 900),
        ("0::/", {"memory.max": "500"}, 500),
        ("0::/jobs/7", {"jobs/memory.max": "400", "jobs/7/memory.max": "max"}, 400),
        ("4:memory:/docker/a\n1:cpu:/", {"memory/memory.limit_in_bytes": "300"}, 300),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": "9223372036854771712"}, 900),
    ],
)
def test_memory_is_the_least_of_the_machines_and_its_control_groups(
    tmp_path, monkeypatch, membership, limits, expected
):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=900))
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    if membership:
        files["proc/self/cgroup"] = membership
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_memory(tmp_path) == expected
