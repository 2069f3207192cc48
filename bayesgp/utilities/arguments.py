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
