"""What the commands print: plain lines, in the words of the command line, with users' text kept as text."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from bayesgp.cli.commands import MODELS

# The library advises in Python. Here the same advice names a flag.
_FLAGS = [
    (
        r"(?:approx=(?:bg\.)?|bg\.|(?<=or ))(Nystrom|Hilbert|Vecchia)\((\w*)\)",
        lambda m: f"--approx {m[1]}:{m[2]}".rstrip(":"),
    ),
    (r"\bbg\.(NUTS|SMC|Gibbs|Exact|MAP|Laplace|EP|Variational)\(\)", lambda m: f"--method {m[1]}"),
    (rf"(?<= )models\.({'|'.join(re.split(', | or ', MODELS))})\b", lambda m: f"--model {m[1]}"),
    (r"(?<=Use )hyper='(\w+)'", lambda m: f"--hyper {m[1]}"),
    (r"pandas\.Categorical\(y, levels, ordered=True\)", lambda m: "their order with --levels"),
]
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_held: list[str] = []
_shown: set[str] = set()


def say(text: str, err: bool = False) -> None:
    """Print lines. Control characters, and those that the terminal's encoding lacks, appear as escapes."""
    for pattern, flag in _FLAGS:
        text = re.sub(pattern, lambda match, flag=flag: flag(match).lower(), text)  # type: ignore[misc]
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


def complain(level: str, message: str) -> None:
    """Print one line on standard error."""
    say(f"bayesgp: {level}: {' '.join(message.split())}", err=True)


def show_warnings() -> None:
    """Print the warnings so far, each once."""
    for message in _held:
        if message not in _shown:
            _shown.add(message)
            complain("warning", message)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Hold warnings until `show_warnings`, or the end. A command that fails first prints its error alone."""

    def hold(message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
        about_cache = "persistent compilation cache" in str(message)  # the result is the same without it
        if not about_cache and not issubclass(category, DeprecationWarning | FutureWarning):
            _held.append(str(message))

    _held.clear()
    _shown.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = hold
        yield
    show_warnings()
