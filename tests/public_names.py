"""Every public name, and the parts of its docstring."""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import bayesgp as bg
from bayesgp import criteria, datasets, estimators, kernels, machines, models
from bayesgp.assess.comparison import Average
from bayesgp.fits.pooling import Pooled
from bayesgp.posterior import Diagnostics
from bayesgp.prediction.expected import Expected
from bayesgp.prediction.latent import Latent
from bayesgp.utilities.errors import Doubt

FILLED_IN = {
    "subset",
    "box",
    "levels",
    "traced",
    "nullity",
    "earlier",
    "scale",
    "centre",
    "codes",
    "node_covariance",
    "_guard",
    "fixed",
    "has_fixed_columns",
}  # arguments of kernels and covariances that a fit sets
INTERNAL = {"Fit.state", "Prediction.pages", "Doubt.about"}
HEADING = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n", re.MULTILINE)


class Entry(NamedTuple):
    """A public name. `called` says that users call it, unlike a property, a result or an error."""

    name: str
    thing: Any
    called: bool = True


def is_property(thing: Any) -> bool:
    return isinstance(thing, property | functools.cached_property)


def parameters(thing: Any) -> list[inspect.Parameter]:
    """The arguments that users give, without annotations."""
    hidden = FILLED_IN if dataclasses.is_dataclass(thing) else set()
    function = thing.__init__ if inspect.isclass(thing) and not issubclass(thing, tuple) else thing
    return [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and parameter.name not in hidden
    ]


def sections(thing: Any) -> tuple[str, dict[str, str]]:
    """A docstring's prose, and its sections by heading."""
    prose, *rest = HEADING.split(inspect.cleandoc(thing.__doc__ or ""))
    return prose.strip(), {heading: textwrap.dedent(text).strip() for heading, text in zip(rest[::2], rest[1::2])}


def items(section: str) -> Iterator[tuple[list[str], str]]:
    """The names and the words of each item of a section such as Args."""
    for line in re.sub(r"\n +", " ", section).splitlines():
        names, _, words = line.partition(": ")
        yield names.split(", "), words


def _with_members(kind: type, called: bool = False) -> Iterator[Entry]:
    """A class, then the properties and methods that bayesgp gives it."""
    yield Entry(kind.__name__, kind, called)
    own = [base for base in kind.__mro__ if base.__module__.startswith("bayesgp")]
    for name in dict.fromkeys(name for base in own for name in vars(base)):
        path, member = f"{kind.__name__}.{name}", getattr(kind, name, None)
        if name[0] == "_" or path in INTERNAL:
            continue
        # The class methods of a result are for bayesgp's own use.
        is_method = inspect.isroutine(member) if called else inspect.isfunction(member)
        if is_property(member):
            yield Entry(path, member, called=False)
        elif is_method and member.__module__.startswith("bayesgp"):
            yield Entry(path, member)


def _results() -> list[type]:
    """The classes that the public functions and a fit return."""
    functions = (bg.contrast, bg.evidence, bg.calibrate, bg.report, bg.compare)
    returned = [inspect.get_annotations(function, eval_str=True)["return"] for function in functions]
    return [bg.Fit, bg.Prediction, Latent, Expected, Diagnostics, Doubt, *returned, Average, Pooled]


def _chapter(module: Any, names: list[str]) -> tuple[str, list[Entry]]:
    entries: list[Entry] = []
    for name in names:
        thing = getattr(module, name)
        has_methods = thing is bg.Units or thing is bg.Censoring or module is estimators
        entries += _with_members(thing, called=True) if has_methods else [Entry(name, thing)]
    return f"{module.__name__}\n\n{inspect.cleandoc(module.__doc__)}", entries


def chapters() -> list[tuple[str, list[Entry]]]:
    """Every public name, under the headings of the page."""
    errors = [bg.InputError, bg.UnsupportedError, bg.ConvergenceWarning, bg.DataWarning]
    others = [*errors, *_results()]
    names = [name for name in bg.__all__ if callable(getattr(bg, name)) and getattr(bg, name) not in others]
    return [
        _chapter(bg, names),
        ("Results", [entry for kind in _results() for entry in _with_members(kind)]),
        ("Errors and warnings", [Entry(kind.__name__, kind, called=False) for kind in errors]),
        _chapter(kernels, [name for name in kernels.__all__ if name != "Kernel"]),
        *(_chapter(module, module.__all__) for module in (models, machines, criteria, estimators)),
        _chapter(datasets, ["load"]),
    ]
