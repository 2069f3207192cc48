"""A saved fit on a disk that is full, or that loses a block."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

from bayesgp.storage import container
from bayesgp.utilities.errors import InputError

ARRAYS = {"y": np.random.default_rng(0).normal(size=300), "weight": np.ones(1)}
OLD = Path(__file__).parent / "formats" / "1-nystrom.nc"


def zeroed(content, start):
    return (content[:start] + bytes(512) + content[start + 512 :])[: len(content)]


def test_any_lost_block_is_noticed_or_harmless(tmp_path):
    path = tmp_path / "fit.nc"
    container.write(path, xarray.DataTree(), {"a": 1}, ARRAYS)
    content, refused = path.read_bytes(), 0
    for start in range(0, len(content), 97):
        path.write_bytes(zeroed(content, start))
        try:
            description, arrays, _ = container.read(path)
        except InputError:
            refused += 1
        else:
            np.testing.assert_equal((description, arrays), ({"a": 1}, ARRAYS))
    assert refused > 50


@pytest.mark.parametrize("part", ["chunk", "index"])
def test_a_file_without_a_digest_that_lost_an_array(tmp_path, part):
    content = OLD.read_bytes()
    with h5py.File(OLD) as file:
        start = file["bayesgp/site_shift"].id.get_chunk_info(0).byte_offset
    if part == "index":  # the entry that holds the chunk's address
        start = content.index(start.to_bytes(8, "little")) - 16
    (tmp_path / "fit.nc").write_bytes(zeroed(content, start))
    with pytest.raises(InputError, match="damaged"):
        container.read(tmp_path / "fit.nc")


def test_a_file_that_another_program_added_to_still_opens(tmp_path):
    container.write(tmp_path / "fit.nc", xarray.DataTree(), {"a": 1}, ARRAYS)
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        file.attrs["note"] = 1
    np.testing.assert_equal(container.read(tmp_path / "fit.nc")[1], ARRAYS)


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform == "win32", reason="a limit on the size of files stands in for a full disk")
def test_a_full_disk_gives_one_error_and_leaves_the_old_file(tmp_path):
    code = """
import resource, sys
import numpy as np, pandas as pd, xarray
from bayesgp import InputError
from bayesgp.storage import container
from bayesgp.tables.files import write_csv
y = np.random.default_rng(0).normal(size=20_000)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
saves = [lambda to: container.write(to, xarray.DataTree(), {}, {"y": y}), lambda to: write_csv(pd.DataFrame(y), to)]
for save in saves:
    try:
        save(sys.argv[1])
    except InputError as error:
        print(error)
"""
    path = tmp_path / "out"
    path.write_text("old")
    done = subprocess.run([sys.executable, "-B", "-c", code, path], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", f"Cannot write {path}: File too large.\n" * 2)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
