"""The priors that the user gave, handed to the terms that ask for them."""

from collections.abc import Iterable, Mapping

from bayesgp.priors import Hyper
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed, nearest_names, quoted


class GivenPriors:
    """Remembers every name that was asked for, so that a prior that nothing took is an error."""

    def __init__(self, priors: Mapping[str, Hyper]) -> None:
        self.priors = priors
        self.known: list[str] = []

    def take(self, name: str, written: Hyper = None) -> Hyper:
        """The prior of this name, or else what the formula or an option has `written` for it."""
        if name in self.known and name in self.priors:
            raise InputError(f"priors names {quoted(name)}, which two parts of the model have. Rename one of them.")
        self.known.append(name)
        if name in self.priors and written is not None:
            raise InputError(f"{quoted(name)} is set twice: in priors, and in the formula or an option.")
        return self.priors.get(name, written)

    def take_all(self, names: Iterable[str]) -> dict[str, Hyper]:
        """Those of these names that have a prior."""
        return {name: prior for name in names if (prior := self.take(name)) is not None}

    def check_all_taken(self) -> None:
        for name in self.priors:
            if name not in self.known:
                nearest = nearest_names(name, self.known)
                guess = f"{nearest} " if nearest.startswith("Did") else ""
                raise InputError(
                    f"priors names {quoted(name)}, which the model lacks. {guess}It has {listed(self.known, 60)}."
                )
