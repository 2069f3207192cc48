import os
import subprocess
import sys

import pytest

import bayesgp as bg


def run(code, **environment):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    done = subprocess.run([sys.executable, "-c", code], env=clean | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_takes_effect_after_jax_has_compiled(tmp_path):
    run(
        "import jax, bayesgp as bg; jax.jit(lambda x: x + 1)(1.0);"
        f"bg.cache({str(tmp_path)!r}); jax.jit(lambda x: x * 3)(1.0)"
    )
    (entry,) = tmp_path.iterdir()
    run(f"import bayesgp as bg; bg.cache({str(tmp_path)!r}, megabytes=1e-6)")
    assert not entry.exists()


def test_the_oldest_programs_go_and_other_files_stay(tmp_path):
    names = [f"jit_f-{str(age) * 64}-cache" for age in range(4)] + ["my-cache"]
    for age, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(400_000))
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    run("import bayesgp as bg; bg.cache(megabytes=1)", JAX_COMPILATION_CACHE_DIR=str(tmp_path))
    assert len(list(tmp_path.iterdir())) == 5
    run(f"import bayesgp as bg; bg.cache({str(tmp_path)!r}, megabytes=1)")
    assert {path.name for path in tmp_path.iterdir()} == {*names[:2], "my-cache"}


def test_bad_input(tmp_path):
    (tmp_path / "file").touch()
    for arguments in ({"megabytes": 0}, {"megabytes": "1"}, {"folder": 3}, {"folder": tmp_path / "file"}):
        with pytest.raises(bg.InputError):
            bg.cache(**arguments)


@pytest.mark.thorough
def test_a_torn_entry_is_cleared(tmp_path):
    code = f"import bayesgp as bg; bg.cache({str(tmp_path)!r}); import jax; jax.jit(lambda x: x * 3)(1.0)"
    run(code)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(torn := entry.read_bytes()[:100])
    run(f"import warnings; warnings.simplefilter('error', UserWarning); {code}")
    assert len(entry.read_bytes()) > len(torn)
