"""What bayesgp raises and warns with."""

from typing import Self


class InputError(ValueError):
    """The data, the model or an option is wrong. The message names the cause.

    Example:
        >>> import bayesgp as bg
        >>> try:
        ...     bg.Nystrom(0)
        ... except bg.InputError as error:
        ...     print(error)
        rank must be a whole number of at least 1, and is 0.
    """


class FormulaError(InputError):
    """A mistake in a formula. The first line says what and where; two more repeat the text and point at the place."""


class UnsupportedError(ValueError):
    """A method cannot serve this model. The message names those that can.

    Example:
        >>> import bayesgp as bg
        >>> x, y = [0, 1, 2, 3, 4, 5], [0.1, 0.8, 1.0, 0.1, -0.7, -1.0]
        >>> fit = bg.fit(bg.models.gaussian, x, y, bg.Exact())
        >>> try:
        ...     fit.relevance()
        ... except bg.UnsupportedError as error:
        ...     print(str(error).split(". ")[0])
        Relevance needs a free length-scale for each input
    """

    @property
    def reason(self) -> str:
        """The message without the remedy, if that was given apart."""
        return self.args[0]

    def __str__(self) -> str:
        return " ".join(self.args)


class ConvergenceWarning(UserWarning):
    """A result is doubtful. The message says what to try.

    Example:
        >>> import warnings
        >>> import bayesgp as bg
        >>> warnings.simplefilter("error", bg.ConvergenceWarning)  # stop at a doubtful result
    """


class DataWarning(UserWarning):
    """Part of a file was left out, or a column of a file or a frame may not mean what it was read as.

    Example:
        >>> import warnings
        >>> import bayesgp as bg
        >>> warnings.simplefilter("error", bg.DataWarning)  # stop at doubtful data
    """


class Doubt(str):
    """A reason not to trust a result. It is a `str`, its own message, and a program can read its kind and figures.

    Attributes:
        kind: a fixed name, such as "chains_disagree", "divergences" or "residual_structure". It is "unknown" in a fit
            that was saved in format 1.
        figures: the numbers behind the message, by name.

    Example:
        >>> from bayesgp.utilities.errors import Doubt
        >>> doubt = Doubt("divergences", "3 transitions diverged.", count=3)
        >>> "diverged" in doubt, doubt.kind, doubt.figures
        (True, 'divergences', {'count': 3.0})
    """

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
