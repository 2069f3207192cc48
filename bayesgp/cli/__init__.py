"""The `bayesgp` command. Nothing heavy is imported until a command runs."""

import os
import signal
import sys
import threading
from collections.abc import Sequence

import click

from bayesgp.cli import terminal
from bayesgp.cli.commands import bayesgp
from bayesgp.utilities.caching import cache
from bayesgp.utilities.errors import FormulaError, InputError, UnsupportedError
from bayesgp.utilities.outputs import discard_unfinished

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for bad input, 130 after Ctrl-C.

    Without `arguments` the command is the whole process: they come from `sys.argv`, and Ctrl-C ends it at once.
    """
    if arguments is None:
        _exit_on_interrupt()
    if "jax" not in sys.modules:  # a caller that runs JAX already keeps its own settings
        cache()
    try:
        with terminal.plain_warnings():
            return bayesgp.main(arguments, "bayesgp", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        terminal.complain("error", error.format_message())
    except FormulaError as error:  # its other lines draw the place that the first gives
        terminal.complain("error", str(error).splitlines()[0])
    except (InputError, UnsupportedError) as error:
        terminal.complain("error", str(error))
    except MemoryError:
        terminal.complain("error", "There is not enough memory. Use fewer rows, or --approx nystrom:500.")
    except (click.Abort, KeyboardInterrupt):
        click.echo("bayesgp: interrupted", err=True)
        return 130
    return 2


def _exit_on_interrupt() -> None:
    """A KeyboardInterrupt is lost if it is raised in a garbage collector's callback, or in some libraries' imports."""

    def stop(*_: object) -> None:
        try:
            discard_unfinished()
            os.write(2, b"\nbayesgp: interrupted\n")  # sys.stderr may be in the middle of a write
        finally:
            os._exit(130)

    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler  # a background job ignores it
    if is_default and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, stop)
