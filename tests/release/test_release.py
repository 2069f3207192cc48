"""Programs and files written for a release keep working. `record.py` made the folders beside this file."""

import json
from pathlib import Path

import numpy as np
import pytest

import bayesgp as bg
from bayesgp import inference
from tests.public_names import FILLED_IN
from tests.release import cases, record

RELEASES = sorted(Path(__file__).parent.glob("format-*"))
FILES = [path for folder in RELEASES for path in sorted(folder.glob("*.nc"))]
IN_THE_CHANGELOG = {f"{name}.sample": ["seed has another default"] for name in ("Prediction", "Latent", "Expected")}


def broken(released, now):
    """How calls with the released parameters could fail, or mean something else, with those of now."""
    names, faults = [name for name, _, _ in now], []
    for position, (name, kind, default) in enumerate(released):
        if name not in names:
            faults += [] if name in FILLED_IN and kind == "KEYWORD_ONLY" else [f"{name} is gone"]
            continue
        _, kind_now, default_now = now[names.index(name)]
        if kind.startswith("POSITIONAL") and (names.index(name) != position or kind_now == "KEYWORD_ONLY"):
            faults.append(f"{name} has moved")
        if default is not None and default_now != default:
            faults.append(f"{name} has another default")
    known = {name for name, _, _ in released}
    needed = [name for name, kind, default in now if default is None and not kind.startswith("VAR")]
    return faults + [f"{name} is newly required" for name in needed if name not in known]


def test_a_break_is_seen():
    released = [["X", "POSITIONAL_OR_KEYWORD", None], ["seed", "POSITIONAL_OR_KEYWORD", "0"]]
    assert broken(released, [*released, ["more", "KEYWORD_ONLY", "1"]]) == []
    assert broken(released, released[:1]) == ["seed is gone"]
    now = [released[0], ["y", "POSITIONAL_OR_KEYWORD", None], ["seed", "POSITIONAL_OR_KEYWORD", "1"]]
    assert broken(released, now) == ["seed has moved", "seed has another default", "y is newly required"]


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
def test_released_calls_members_and_flags_remain(folder):
    released, now = json.loads((folder / "signatures.json").read_text()), record.signatures()
    faults = {path: broken(each, now["calls"][path]) for path, each in released["calls"].items()}
    for path, members in released["members"].items():
        for name, each in members.items():
            faults[f"{path}.{name}"] = broken(each or [], now["members"][path][name] or [])
    for command, flags in released["flags"].items():
        faults[command] = sorted(set(flags) - set(now["flags"][command]))
    assert {name: found for name, found in faults.items() if found and found != IN_THE_CHANGELOG.get(name)} == {}


def check_answers(path, released):
    case = cases.CASES[released.stem]
    found = cases.answers(bg.load(path, case.model if case.is_code else None), case)
    saved = json.loads((released.parent / "answers.json").read_text())[released.stem]
    if names := saved["words"].get("names"):  # a table may have gained rows, and columns after those that it had
        table, width = (
            zip(found["words"]["names"], found["numbers"]["coefficients"]),
            len(saved["numbers"]["coefficients"][0]),
        )
        found["numbers"]["coefficients"] = [row[:width] for name, row in table if name in names]
        found["words"]["names"] = [name for name in found["words"]["names"] if name in names]
    assert found["words"] == saved["words"]
    for name, values in saved["numbers"].items():
        np.testing.assert_allclose(found["numbers"][name], values, rtol=1e-6, atol=1e-7, err_msg=name)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning", "error:The default priors have changed")
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_file_opens_whole(path):
    check_answers(path, path)


@pytest.mark.parametrize("name", ["conjugate-dense-positions", "prior-as-code"])
def test_a_released_file_saved_again_says_the_same(name, tmp_path):
    """The new file must remember what an integer in `columns=` counted, and which priors a formula stood for."""
    case = cases.CASES[name]
    released = Path(__file__).parent / case.recorded_in / f"{name}.nc"
    bg.load(released, case.model if case.is_code else None).save(tmp_path / "again.nc")
    check_answers(tmp_path / "again.nc", released)


def test_a_released_laplace_fit_stays_uncorrected_when_it_is_refitted():
    fit = bg.load(Path(__file__).parent / "format-2" / "categorical-y.nc")
    assert inference.method_of(fit).corrected is False


def test_a_file_with_a_wrong_diagonal_says_so():
    with pytest.warns(bg.ConvergenceWarning, match="diagonal.*Fit again"):
        bg.load(Path(__file__).parent / "format-2" / "own-kernel.nc", cases.CASES["own-kernel"].model)
