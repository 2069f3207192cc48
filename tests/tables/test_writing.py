import subprocess
import sys

import pandas as pd
import pytest

from bayesgp.tables.files import atomic, write_csv
from bayesgp.utilities.errors import InputError


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame({"=a": pd.Categorical(["=1+1", "@b", "-1"]), "p": [-0.5, 1, 2]})
    write_csv(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "'=a,p\n'=1+1,-0.5\n'@b,1.0\n-1,2.0\n"
    assert frame["=a"][0] == "=1+1"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_missing_folder(tmp_path):
    with pytest.raises(InputError, match="no folder"), atomic(tmp_path / "none" / "out.txt"):
        pass


def test_the_file_of_a_killed_write_goes_at_the_next_and_a_running_one_stays(tmp_path):
    code = f"import os; from bayesgp.utilities.outputs import atomic\nwith atomic({str(tmp_path / 'a')!r}): os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    (orphan,) = tmp_path.iterdir()
    with atomic(tmp_path / "b") as running, atomic(tmp_path / "c"):
        assert running.exists() and not orphan.exists()
