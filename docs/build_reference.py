"""Writes docs/reference.md from the docstrings of the public names."""

import dataclasses
import functools
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bayesgp as bg
from bayesgp import criteria, datasets, estimators, kernels, machines, models

HIDDEN = {"subset", "box", "earlier", "scale", "centre", "codes"}  # arguments that a fit fills in


def _signature(function: Any) -> str:
    """The arguments and their defaults, without annotations."""
    if inspect.isclass(function):
        function = function.__init__
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and parameter.name not in HIDDEN
    ]
    return str(inspect.Signature(parameters))


def _entry(name: str, thing: Any, level: int = 3, called: bool = True) -> str:
    text = inspect.cleandoc(thing.__doc__ or "")
    prose, _, arguments = text.partition("\nArgs:\n")
    listed = f"\n```text\n{arguments}\n```" if arguments else ""
    call = f"`{name}{_signature(thing)}`\n\n" if called else ""
    return f"{'#' * level} {name}\n\n{call}{prose}{listed}\n"


def _result(kind: type) -> Iterator[str]:
    """A class that functions return: its fields, properties and methods."""
    yield _entry(kind.__name__, kind, called=False)
    if dataclasses.is_dataclass(kind):
        yield f"Fields: {', '.join(f'`{f.name}`' for f in dataclasses.fields(kind) if f.name[0] != '_')}.\n"
    members = {name: member for base in reversed(kind.__mro__[:-1]) for name, member in vars(base).items()}
    for name, member in members.items():
        is_property = isinstance(member, property | functools.cached_property)
        if name[0] != "_" and (is_property or inspect.isfunction(member)) and member.__doc__:
            yield _entry(f"{kind.__name__}.{name}", member, 4, called=not is_property)


def _module(module: Any, names: Any = None) -> Iterator[str]:
    yield f"## {module.__name__}\n\n{inspect.cleandoc(module.__doc__)}\n"
    for name in names or module.__all__:
        yield _entry(name, getattr(module, name))


def _results() -> list[type]:
    """The classes that the public functions and a fit return."""
    from bayesgp.posterior import Diagnostics
    from bayesgp.posterior.expected import Expected
    from bayesgp.posterior.latent import Latent

    returned = [
        inspect.get_annotations(f, eval_str=True)["return"]
        for f in (bg.contrast, bg.evidence, bg.compare, bg.calibrate, bg.report)
    ]
    return [bg.Fit, bg.Prediction, Latent, Expected, Diagnostics, *returned]


def render() -> str:
    """The whole page."""
    errors = [bg.InputError, bg.UnsupportedError, bg.ConvergenceWarning, bg.DataWarning]
    others = [*errors, *_results()]
    names = [name for name in bg.__all__ if callable(getattr(bg, name)) and getattr(bg, name) not in others]
    parts = ["# API reference\n\nBuilt from the docstrings by `python docs/build_reference.py`.\n", *_module(bg, names)]
    parts += ["## Results\n", *(part for kind in _results() for part in _result(kind))]
    parts += ["## Errors and warnings\n", *(_entry(kind.__name__, kind, called=False) for kind in errors)]
    parts += _module(kernels, [name for name in kernels.__all__ if name != "Kernel"])
    parts += [
        *_module(models),
        *_module(machines),
        *_module(criteria),
        *_module(estimators),
        *_module(datasets, ["load"]),
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(render(), encoding="utf-8")
