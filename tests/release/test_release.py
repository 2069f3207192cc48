"""Programs and files written for a release keep working. `record.py` made the folders beside this file."""

import json
from pathlib import Path

import numpy as np
import pytest

import bayesgp as bg
from tests.release import record

RELEASES = sorted(Path(__file__).parent.glob("format-*"))
FILES = [path for folder in RELEASES for path in sorted(folder.glob("*.nc"))]


def broken(released, now):
    """How calls with the released parameters could fail, or mean something else, with those of now."""
    names, faults = [name for name, _, _ in now], []
    for position, (name, kind, default) in enumerate(released):
        if name not in names:
            faults.append(f"{name} is gone")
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
    assert {name: found for name, found in faults.items() if found} == {}


@pytest.mark.filterwarnings("ignore::bayesgp.ConvergenceWarning")
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_file_opens_whole(path):
    fit = bg.load(path, record.own if path.stem.endswith("own-program") else None)
    saved, found = json.loads((path.parent / "answers.json").read_text())[path.stem], record.answers(fit, path.stem)
    assert found["words"] == saved["words"]
    for name, values in saved["numbers"].items():
        np.testing.assert_allclose(found["numbers"][name], values, rtol=1e-6, atol=1e-7, err_msg=name)


def test_a_format_1_file_saved_again_predicts_the_same(tmp_path):
    """Its integer `columns=` counts encoded columns, which the new file must remember."""
    folder, name = Path(__file__).parent / "format-1", "conjugate-dense-positions"
    bg.load(folder / f"{name}.nc").save(tmp_path / "again.nc")
    found = record.answers(bg.load(tmp_path / "again.nc"), name)
    for key, values in json.loads((folder / "answers.json").read_text())[name]["numbers"].items():
        np.testing.assert_allclose(found["numbers"][key], values, rtol=1e-6, atol=1e-7, err_msg=key)
