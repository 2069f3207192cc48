"""What bayesgp raises and warns with."""

from typing import Self


class InputError(ValueError):
    """The data, the model or an option is wrong. The message names the cause."""


class FormulaError(InputError):
    """A mistake in a formula. The first line says what and where; two more repeat the text and point at the place."""


class UnsupportedError(ValueError):
    """A method cannot serve this model. The message names those that can."""

    @property
    def reason(self) -> str:
        """The message without the remedy, if that was given apart."""
        return self.args[0]

    def __str__(self) -> str:
        return " ".join(self.args)


class ConvergenceWarning(UserWarning):
    """A result is doubtful. The message says what to try."""


class DataWarning(UserWarning):
    """Part of a file was left out, or a column of a file or a frame may not mean what it was read as."""


class Doubt(str):
    """A reason not to trust a result. It is its own message, and a program can read its `kind` and `figures`."""

    kind: str
    figures: dict[str, float]

    def __new__(cls, kind: str, message: str, **figures: float) -> Self:
        doubt = super().__new__(cls, message)
        doubt.kind = kind
        doubt.figures = {name: float(value) for name, value in figures.items()}
        return doubt

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.kind, self.message

    @property
    def message(self) -> str:
        """The words alone."""
        return str.__str__(self)

    def about(self, name: str) -> "Doubt":
        """The same doubt, with the name of the fit that it concerns."""
        return Doubt(self.kind, f"{name}: {self}", **self.figures)
