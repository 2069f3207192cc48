"""Records what a release promises: the signatures in its user docs, and a saved fit for each of `cases.py`.

Run it with the release on the path, and commit what it writes:

    PYTHONPATH=<a checkout of the release> python tests/release/record.py tests/release/format-<number>
"""

import dataclasses
import functools
import importlib
import inspect
import json
import re
import sys
import warnings
from pathlib import Path

import click

import bayesgp as bg

MODULES = ["bayesgp", *(f"bayesgp.{name}" for name in ("kernels", "models", "machines", "criteria", "estimators"))]
DOCUMENTED = [
    "bayesgp.datasets.load",
    "bayesgp.reporting.analyse",
    "bayesgp.process.Whiten",
    "bayesgp.kernels.base.Leaf",
    "bayesgp.kernels.stationary.Stationary",
]
RESULTS = {  # classes that users read and never import, so only their names and members are promised
    "Fit": "bayesgp",
    "Prediction": "bayesgp",
    "Report": "bayesgp.reporting",
    "Latent": "bayesgp.prediction.latent",
    "Expected": "bayesgp.prediction.expected",
    "Diagnostics": "bayesgp.posterior",
    "Evidence": "bayesgp.posterior",
    "Contrast": "bayesgp.assess.contrasting",
    "Comparison": "bayesgp.assess.comparison",
    "Average": "bayesgp.assess.comparison",
    "Calibration": "bayesgp.assess.calibration",
}
INTERNAL = {"state", "pages"}


def look_up(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def parameters(function):
    """Each parameter's name, kind and default."""
    found = inspect.signature(function.__init__ if inspect.isclass(function) else function).parameters.values()
    defaults = {p.name: re.sub(r" at 0x\w+", "", repr(p.default)) for p in found if p.default is not p.empty}
    return [[p.name, p.kind.name, defaults.get(p.name)] for p in found if p.name != "self"]


def members(kind):
    """The public methods of a class with their parameters, and its public attributes with None."""
    found = {field.name: None for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    for name, member in inspect.getmembers_static(kind):
        if isinstance(member, property | functools.cached_property):
            found[name] = None
        elif inspect.isfunction(member):
            found[name] = parameters(member)
    return {name: member for name, member in found.items() if not name.startswith("_") and name not in INTERNAL}


def signatures():
    """The calls, the members of results, and the flags of each command."""
    from bayesgp.cli.commands import bayesgp as group

    paths = [f"{module}.{name}" for module in MODULES for name in importlib.import_module(module).__all__]
    calls = [path for path in paths + DOCUMENTED if callable(look_up(path)) and path.split(".")[-1] not in RESULTS]
    flags = {
        name: sorted(flag for each in command.params if isinstance(each, click.Option) for flag in each.opts)
        for name, command in group.commands.items()
    }
    return {
        "calls": {path: parameters(look_up(path)) for path in calls},
        "members": {name: members(look_up(f"{module}.{name}")) for name, module in RESULTS.items()},
        "flags": flags,
    }


if __name__ == "__main__":
    import cases

    from bayesgp.storage import saving

    saving.DRAWS = 4  # `bg.load` does not read ArviZ's draws, which would be most of each file
    folder, found = Path(sys.argv[1]), {}
    folder.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", bg.ConvergenceWarning)
    (folder / "signatures.json").write_text(json.dumps(signatures()) + "\n")
    for name, case in cases.CASES.items():
        if case.recorded_in == folder.name:
            fit = bg.fit(case.model, case.X, case.y, case.method)
            fit.save(folder / f"{name}.nc")
            found[name] = cases.answers(fit, case)
    (folder / "answers.json").write_text(json.dumps(found) + "\n")
