"""One line on standard error that says what a long computation is doing, and the notice that it will be very long."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tqdm import tqdm

PATIENCE = 2.0  # seconds before a step is shown
LONG = 300.0  # seconds, from which a fit says how long it will take


@dataclass
class Step:
    """A part of the work, which may count what it has done."""

    name: str
    unit: str = ""  # what it counts, in the plural
    total: float | None = None
    is_quiet: bool = False
    count: float = 0
    note: str = ""
    start: float = field(default_factory=time.monotonic)

    def update(self, count: float = 1) -> None:
        self.count += count

    @property
    def seconds_left(self) -> float:
        """At the rate so far; 0 if that is not known."""
        if not (self.total and self.count):
            return 0.0
        return (time.monotonic() - self.start) * max(self.total / self.count - 1, 0.0)

    def __str__(self) -> str:
        done = f"{self.count:,.0f} {self.unit}" if self.count else ""
        if self.total:
            done = (
                f"{self.count:,.0f} of {self.total:,.0f} {self.unit}" if self.unit else f"{self.count / self.total:.0%}"
            )
        left = f"{tqdm.format_interval(self.seconds_left)} left" if self.seconds_left else ""
        details = ", ".join(filter(None, [done, left, self.note]))
        return f"{self.name} ({details})" if details else self.name


@dataclass
class _Work:
    """The steps that are under way, each inside the one before."""

    steps: list[Step] = field(default_factory=list)
    line: Any = None  # if they are shown
    announced: float = 0.0  # the longest time that a notice has given

    def draw(self) -> None:
        steps = list(self.steps)
        if self.line is not None and not any(each.is_quiet for each in steps):
            self.line.set_description_str(" > ".join(map(str, steps)), refresh=False)
            self.line.update(0)


_WORK = ContextVar[_Work | None]("work", default=None)  # which a new thread does not inherit


def _is_watched() -> bool:
    return threading.current_thread() is threading.main_thread() and (sys.stderr.isatty() or "ipykernel" in sys.modules)


@contextmanager
def _drawing(work: _Work, delay: float) -> Iterator[None]:
    """Another thread draws the line, so that it moves during one long factorisation too."""
    options: Any = {"bar_format": "{desc} [{elapsed}]", "leave": False, "miniters": 0, "mininterval": 0}
    work.line = tqdm(desc=str(work.steps[-1]), delay=delay, dynamic_ncols=True, **options)
    finished = threading.Event()

    def draw() -> None:
        while not finished.wait(0.25):
            work.draw()

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        work.line.close()
        work.line = None


@contextmanager
def step(name: str, unit: str = "", total: float | None = None, shown: bool | None = None) -> Iterator[Step]:
    """Name the work inside. Unless `shown` says otherwise, it appears after a while in a terminal or a notebook."""
    work, own = _WORK.get() or _Work(), Step(name, unit, total, is_quiet=shown is False)
    token = _WORK.set(work)
    work.steps.append(own)
    try:
        if work.line is not None or any(each.is_quiet for each in work.steps) or not (shown or _is_watched()):
            yield own
            work.draw()
        else:
            with _drawing(work, 0.0 if shown else PATIENCE):
                yield own
    finally:
        work.steps.pop()
        _WORK.reset(token)


def advance(unit: str) -> None:
    """Count one more, if the innermost step counts this unit."""
    if (work := _WORK.get()) and work.steps[-1].unit == unit:
        work.steps[-1].update()


def announce(seconds: float, remedy: str) -> None:
    """Say that the fit will be long, also where nobody watches a progress line. A far longer estimate is said again."""
    work = _WORK.get()
    if work is None or any(each.is_quiet for each in work.steps) or seconds < max(LONG, 3 * work.announced):
        return
    work.announced = seconds
    length = f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:,.1f} hours"
    tqdm.write(f"bayesgp: this fit will take roughly {length}. {remedy}", sys.stderr)
