"""What a search did and found, as plain values."""

import dataclasses
from dataclasses import dataclass
from typing import Any

OPTIMISM = (
    "The model was chosen on the rows that then score it, so its scores are somewhat optimistic and its intervals "
    "leave out the doubt about the choice. Every method shares the model, so their comparison is fair."
)


@dataclass(frozen=True)
class Step:
    """One change to the model that was weighed. `gain` is in nats of log evidence, and None where none was computed."""

    stage: str  # "terms" or "noise"
    change: str  # in plain words, such as "a curve in times"
    gain: float | None
    taken: bool


@dataclass(frozen=True)
class SearchPath:
    """The path of a search, and how to fit its winner again."""

    steps: tuple[Step, ...]  # in order; those not taken are the nearest misses
    formula: str  # the winner's, such as "accel ~ gp(times)"
    command: str  # that fits it in a shell; empty if the table came from no file
    python: str  # that makes it in Python
    unused: tuple[str, ...]  # inputs that the winner leaves out
    screened: int  # models weighed by the screen
    fitted: int  # finalists that were fitted
    caveat: str = OPTIMISM

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
