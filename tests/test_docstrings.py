"""Every public name is documented in full, and the examples in the docstrings are true."""

import dataclasses
import doctest
import importlib
import inspect
import pkgutil
import re
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayesgp as bg
from tests import public_names
from tests.public_names import Entry

ENTRIES = [entry for _, entries in public_names.chapters() for entry in entries]


def named(section):
    return {name for names, _ in public_names.items(section) for name in names}


def raised(thing):
    """The errors that a function, or a class as it is made, raises in its own lines."""
    functions = [thing]
    if inspect.isclass(thing):
        own = [vars(base) for base in thing.__mro__ if base.__module__.startswith("bayesgp")]
        functions = [each[name] for each in own for name in ("__check_init__", "__post_init__") if name in each]
        functions += [] if dataclasses.is_dataclass(thing) else [each["__init__"] for each in own if "__init__" in each]
    source = "".join(map(inspect.getsource, functions))
    return set(re.findall(r"raise (\w+)\(", source.replace("check_count(", "raise InputError(")))


def faults(entry):
    """What the docstring of a public name lacks."""
    thing, (prose, sections) = entry.thing, public_names.sections(entry.thing)
    found = [] if prose else ["prose"]
    if public_names.is_property(thing):
        return found
    if ">>> " not in sections.get("Example", ""):
        found.append("Example")
    if entry.called:
        if named(sections.get("Args", "")) != {parameter.name for parameter in public_names.parameters(thing)}:
            found.append("Args")
        errors = named(sections.get("Raises", ""))
        if raised(thing) - errors and "ValueError" not in errors:
            found.append("Raises")
    elif dataclasses.is_dataclass(thing):
        fields = {field.name for field in dataclasses.fields(thing) if field.name[0] != "_"}
        public = {name for name in fields if f"{entry.name}.{name}" not in public_names.INTERNAL}
        if named(sections.get("Attributes", "")) != public:
            found.append("Attributes")
    if inspect.isroutine(thing):
        gives_nothing = inspect.signature(thing).return_annotation is None
        if not gives_nothing and "Returns" not in sections:
            found.append("Returns")
    return found


def test_the_reference_page_lists_every_public_name():
    page = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
    listed = {line.rpartition(".")[2] for line in page.splitlines() if line.startswith(":::")}
    assert {entry.name for entry in ENTRIES if "." not in entry.name} <= listed


def test_a_missing_section_is_seen():
    def halve(number, exactly=False) -> float:
        """Half of it.

        Args:
            number: any.
        """
        raise NotImplementedError(number, exactly)

    assert faults(Entry("halve", halve)) == ["Example", "Args", "Raises", "Returns"]


def test_every_public_name_has_its_sections():
    assert {"Units", "DataWarning", "Doubt", "Fit.predict", "GPRegressor.fit"} <= {entry.name for entry in ENTRIES}
    assert {entry.name: found for entry in ENTRIES if (found := faults(entry))} == {}


def doctests():
    """Those of every module, each once."""
    names = [found.name for found in pkgutil.walk_packages(bg.__path__, "bayesgp.") if "__main__" not in found.name]
    finder = doctest.DocTestFinder()
    found = [test for name in names for test in finder.find(importlib.import_module(name), globs={})]
    return [test for test in found if test.examples]


@pytest.mark.examples
def test_the_examples_in_the_docstrings_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tests, runner = doctests(), doctest.DocTestRunner(verbose=False)
    run = {inspect.cleandoc(test.docstring) for test in tests}
    public = [entry for entry in ENTRIES if not public_names.is_property(entry.thing)]
    assert [entry.name for entry in public if inspect.cleandoc(entry.thing.__doc__) not in run] == []
    for test in tests:
        with warnings.catch_warnings(action="error", category=bg.ConvergenceWarning):
            runner.run(test)
        plt.close("all")
    assert runner.failures == 0, "the captured output shows each failed example"
