"""Checks of the arguments that users give to functions and constructors."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np

from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import nearest_names


class Checked(type(eqx.Module)):  # type: ignore[misc]
    """Refuses a misspelt argument with the nearest names."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        known = [field.name for field in dataclasses.fields(cls)]
        for name in kwargs.keys() - set(known):
            raise InputError(f"{cls.__name__} has no argument {name!r}. {nearest_names(name, known)}".strip())
        return super().__call__(*args, **kwargs)


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, and is {value!r}.")


def central_interval(level: Any) -> dict[str, float]:
    """The ends of the central interval of probability `level`, with the median between, by names such as "5%"."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"level must be a number strictly between 0 and 1, such as 0.95, and is {level!r}.")
    tail = round((1 - float(level)) / 2, 15)
    return {f"{100 * share:.10g}%": share for share in (tail, 0.5, 1 - tail)}
